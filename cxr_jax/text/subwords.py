"""Turns reports, as they were typed, into the tokens of a pretrained language model."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cxr_jax.base.messages import InputError
from cxr_jax.text.protocols import Report

Tokenizer = Any  # of the `tokenizers` library, which is imported only when one is needed

_TINY_WORDS = (
    "the on in is no left right normal heart size enlarged lung lungs clear large effusion nodule "
    "cardiomegaly new resolved unchanged findings impression indication prior"
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Subwords(Report):
    """The protocol that a language model writes in. The run's own protocol scores the text."""

    tokenizer: Tokenizer
    min_count: int = 1

    def pieces(self, report: str) -> list[list[str]]:
        ids = spell(self.tokenizer, report)[: self.max_tokens]
        return [list(map(self.tokenizer.id_to_token, ids))]

    def read(self, pieces: Sequence[str]) -> tuple[str, list[str]]:
        text = self.tokenizer.decode(list(map(self.tokenizer.token_to_id, pieces))).strip()
        return text, self.tokens(text)


def spell(tokenizer: Tokenizer, text: str) -> list[int]:
    """Returns the text's ids. A space goes in front, so a word is the same wherever it stands."""
    words = "".join(f" {word}" for word in text.split())
    return tokenizer.encode(words, add_special_tokens=False).ids


def read_tokenizer(path: Path) -> Tokenizer:
    """Reads a tokenizer.json."""
    import tokenizers

    try:
        tokenizer = tokenizers.Tokenizer.from_file(str(path))
    except Exception as error:  # the library raises nothing narrower
        raise InputError(f"{path}: not a tokenizer ({error})") from error
    tokenizer.no_padding()
    tokenizer.no_truncation()
    tokenizer.encode_special_tokens = True  # "</s>" in a user's text stays text
    return tokenizer


def tiny_tokenizer() -> Tokenizer:
    """Returns a tokenizer for random weights, with the phantoms' words and every byte."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    forms = (form for word in _TINY_WORDS.split() for form in (word, word.capitalize()))
    words = [space + form for form in forms for space in ("", "\u0120")]
    pieces = ["<s>", "</s>", *sorted(pre_tokenizers.ByteLevel.alphabet()), *words]
    ids = {piece: id_ for id_, piece in enumerate(pieces)}
    tokenizer = Tokenizer(models.BPE(ids, [], ignore_merges=True))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer
