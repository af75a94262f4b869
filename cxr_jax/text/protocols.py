"""Defines the three ways of turning reports into tokens. Scores compare only within one."""

import abc
import dataclasses
import itertools
import re
import unicodedata
from collections.abc import Sequence
from typing import Any, ClassVar

from cxr_jax.base.messages import InputError
from cxr_jax.text.vocabulary import SPECIALS, UNK, Vocabulary

UNKNOWN = SPECIALS[UNK]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Protocol(abc.ABC):
    """How reports become training targets, references and scored predictions."""

    name: ClassVar[str]
    nltk_bleu: ClassVar[bool] = False  # else as pycocoevalcap computes it
    resplits: ClassVar[bool] = False  # whether each repeat of an experiment draws its own split
    min_count: int  # a rarer training word becomes <unk>
    max_tokens: int  # the longest training target or generated text, without EOS

    @abc.abstractmethod
    def tokens(self, report: str) -> list[str]:
        """Returns the whole report's tokens, uncut."""

    def targets(self, report: str) -> list[list[str]]:
        """Returns the sequences that a model is trained to write."""
        return [self.tokens(report)[: self.max_tokens]]

    def references(self, report: str, vocabulary: Vocabulary) -> list[list[str]]:
        """Returns what a prediction is scored against."""
        return [self.tokens(report)]

    def candidate(self, prediction: str) -> list[str]:
        """Returns a prediction as it is scored: never cut, and with no word replaced."""
        return self.tokens(prediction)

    def text(self, tokens: Sequence[str]) -> str:
        """Joins generated tokens into text, which `candidate` reads back."""
        return " ".join(tokens)

    def pieces(self, report: str) -> list[list[str]]:
        """Returns the targets in the tokens that a decoder writes, which here are whole words."""
        return self.targets(report)

    def read(self, pieces: Sequence[str]) -> tuple[str, list[str]]:
        """Returns the text that a decoder wrote, and its words."""
        return self.text(pieces), list(pieces)


# Anything but space and punctuation: \w would break words at combining marks, as in Hindi.
_LETTER = r"[^\s\x00-/:-@\[-`{-\xb4\xb6-\xbf\u2000-\u206f\u3000-\u303f\ufeff]"
_WORD = rf"(?:(?<![\w.)])\.(?=\d))?{_LETTER}+(?:(?:[-/']|(?<=\d)[.,:](?=\d)){_LETTER}+)*%?"
_TOKEN = re.compile(rf"{UNKNOWN}|{_WORD}|___|[.,;:?<>]")
_PLAIN_MARKS = str.maketrans("\u2019\u2010\u2011\u3002!", "'--..")
_MARKS = frozenset(".,;:?")


def _words_and_marks(report: str) -> list[str]:
    """Returns lower-case words, numbers and marks, without list numbers or doubled marks."""
    text = unicodedata.normalize("NFC", report.lower()).translate(_PLAIN_MARKS)
    tokens: list[str] = []
    for token in _TOKEN.findall(re.sub(r"_{2,}", "___", text)):
        if token == "." and tokens and tokens[-1] in _MARKS:
            tokens.pop()
        if token not in _MARKS:
            tokens.append(token)
        elif token == "." and _ends_in_list_number(tokens):
            tokens.pop()
        elif tokens and tokens[-1] not in _MARKS:
            tokens.append(token)
    return tokens


def _ends_in_list_number(tokens: list[str]) -> bool:
    opens_sentence = len(tokens) == 1 or tokens[-2:-1] == ["."]
    opens_sentence |= tokens[-3:-1] in (["findings", ":"], ["impression", ":"])
    return opens_sentence and tokens[-1].isdecimal() and len(tokens[-1]) <= 2


class Report(Protocol):
    """The protocol for whole, readable reports."""

    name = "report"

    def tokens(self, report: str) -> list[str]:
        return _words_and_marks(report)

    def text(self, tokens: Sequence[str]) -> str:
        pieces = []
        for before, token in itertools.pairwise([".", *tokens]):
            word = "XXXX" if token == "xxxx" else token  # Open-i's mark for a removed word
            if before in (".", "?") and word.capitalize().lower() == word:
                word = word.capitalize()
            pieces.append(word if token in _MARKS else " " + word)
        return "".join(pieces).lstrip()


class Paper(Protocol):
    """Our reading of Sirshar et al. (2022): one sentence is scored against all of a study's."""

    name = "paper"
    nltk_bleu = True
    resplits = True

    def tokens(self, report: str) -> list[str]:
        return [token for token in _words_and_marks(report) if token.isalpha()]

    def targets(self, report: str) -> list[list[str]]:
        runs = itertools.groupby(_words_and_marks(report), lambda token: token == ".")
        sentences = ([token for token in run if token.isalpha()] for _, run in runs)
        return [words[: self.max_tokens] for words in sentences if words] or [[]]

    def references(self, report: str, vocabulary: Vocabulary) -> list[list[str]]:
        return self.targets(report)


# R2Gen's own set, which spares # $ ` | ~ as well as the hyphen.
_R2GEN_DELETED = str.maketrans("", "", ".,?;*!%^&_+():<=>@[]{}\"/\\'")


def _r2gen_word(word: str) -> str:
    return word if word == UNKNOWN else word.translate(_R2GEN_DELETED)


@dataclasses.dataclass(frozen=True, kw_only=True)
class R2Gen(Protocol):
    """The field's standard (Chen et al., 2020). Its faults are kept, so that scores compare."""

    name = "r2gen"
    wrapped: bool = False  # for reports with line breaks and ___

    def tokens(self, report: str) -> list[str]:
        if not report.strip():
            return []
        report = report.replace("\N{NO-BREAK SPACE}", " ")
        if self.wrapped:
            report = re.sub(r"([_ .])\1+", r"\1", report.replace("\n", " "))
        for _ in range(3):
            report = report.replace("..", ".")
        report = report.replace("1. ", "")
        for before, number in itertools.product((". ", " "), "2345"):
            report = report.replace(f"{before}{number}. ", ". ")
        tokens = []
        for piece in report.strip().lower().split(". "):
            tokens += [*filter(None, map(_r2gen_word, piece.split())), "."]
        return tokens

    def references(self, report: str, vocabulary: Vocabulary) -> list[list[str]]:
        return [vocabulary.decode(vocabulary.encode(cut)) for cut in self.targets(report)]

    def candidate(self, prediction: str) -> list[str]:
        # Cleaning a model's own tokens again would add a period to those that stop short of one.
        words = prediction.split()
        is_clean = all(word == "." or word == _r2gen_word(word.lower()) for word in words)
        return words if is_clean else self.tokens(" ".join(words))


PROTOCOLS: dict[str, Protocol] = {
    # A user's own data may be too small to lose its rare words.
    "report": Report(min_count=1, max_tokens=100),
    "paper": Paper(min_count=1, max_tokens=22),
    "r2gen": R2Gen(min_count=3, max_tokens=59),
}


def get_protocol(name: str, **changes: Any) -> Protocol:
    """Returns the named protocol, with any limits that a dataset changes."""
    if name not in PROTOCOLS:
        raise InputError(f"unknown protocol {name!r}; choose from {', '.join(PROTOCOLS)}")
    return dataclasses.replace(PROTOCOLS[name], **changes)
