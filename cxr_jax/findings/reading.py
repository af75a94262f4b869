"""Reads what a sentence says of each sign, or of a finding that has no rules."""

import functools
import re
from collections.abc import Iterator
from typing import NamedTuple

from cxr_jax.findings.scope import Silence, Status, statuses
from cxr_jax.findings.signs import DEVICE_SIGNS, NORMAL_STEMS, SIGNS
from cxr_jax.findings.terms import chest_part, term
from cxr_jax.findings.words import WORD, plain, spelt_out

CACHED_SENTENCES = 2**16

_DESCRIBES = r"left|right|bi(?:lateral|bas\w+)|small|large|mild|moderate|trace|tiny|patchy|new\b"
_FIELD = re.compile(
    rf"(?:(?:findings|impression|lungs|pleura|heart|bones) : )?"
    rf"(?:(?!{_DESCRIBES})\w+ (?:, )?){{1,4}}:"
)
# The value of a field that is ruled out, as in "Fractures: the ribs appear intact".
_NOTHING_FOUND = re.compile(
    rf" (?:(?!{_DESCRIBES}|\d|(?:with|yes|present|stable|unchanged|not|poorly) )\w+ ){{0,8}}?"
    r"(?:no|none|normal|unremarkable|clear|sharp|intact|preserved|maintained|(?:is|are)n t any"
    r"|(?:well|fully) (?:defined|expanded|inflated|aerated)|not (?:enlarged|widened|blunted|see))\b"
)
# Here the finding is there, and something else about it is denied.
_STILL_THERE = re.compile(
    r"\bno (?:\w+ ){0,3}(?:new|other|further|left|right|changed?|increase|decrease|improvement"
    r"|progression|worse\w*|larger|smaller|tension|shift|displacement|cavitation|complication)\b"
    r"|\b(?:but|however|except|although|otherwise)\b"
)
_ABNORMAL = {name: re.compile(sign.abnormal) for name, sign in SIGNS.items()}
_NORMAL = {
    re.compile(pattern): [name for name, sign in SIGNS.items() if sign.normal == pattern]
    for pattern in dict.fromkeys(sign.normal for sign in SIGNS.values() if sign.normal)
}
_STEMS = {name: sign.stems.split() for name, sign in SIGNS.items()} | {"": NORMAL_STEMS.split()}


class Said(NamedTuple):
    """What a sentence says of one sign."""

    sign: str  # a key of SIGNS, or the name of a finding that has no rules
    status: Status | Silence
    start: int  # in characters of `plain(sentence)`
    end: int


@functools.lru_cache(CACHED_SENTENCES)
def read(sentence: str) -> tuple[Said, ...]:
    """Returns what the sentence says of each sign that it names."""
    words = plain(sentence)
    likely = frozenset[str]().union(*map(_signs_with_stem_in, words.split()))
    matches = [
        (sign, match) for sign in sorted(likely - {""}) for match in _ABNORMAL[sign].finditer(words)
    ]
    status_at = statuses(words) if matches else []
    found = [Said(sign, status_at[match.end() - 1], *match.span()) for sign, match in matches]
    found = [_in_doubt(said) if SIGNS[said.sign].ambiguous else said for said in found]
    found = _read_field(sentence, words, found)
    return (*found, *(_called_normal(words, found) if "" in likely else ()))


def _in_doubt(said: Said) -> Said:
    return said._replace(status=Status.UNCERTAIN) if said.status is Status.PRESENT else said


def _read_field(sentence: str, words: str, found: list[Said]) -> list[Said]:
    """Lets a field's value decide, where a finding is only the name of a template's field."""
    if not found or not (field := _FIELD.match(words)) or _STILL_THERE.search(words, field.end()):
        return found
    value = [said for said in found if said.end > field.end()]
    again = {said.sign for said in value}
    name = [said for said in found if said.end < field.end() and said.sign not in again]
    # A dash is read as a colon, but "Cardiomegaly - lungs clear" is two statements.
    if ":" in sentence and _NOTHING_FOUND.match(words, field.end()):
        name = [
            said._replace(status=Status.ABSENT) if _is_answered(said, value, words) else said
            for said in name
        ]
    return name + value


def _is_answered(name: Said, value: list[Said], words: str) -> bool:
    """Returns whether the value is about the field, as it is not in "Cardiomegaly: no edema"."""
    if name.sign in DEVICE_SIGNS:
        return words[name.end - 1] == "s"  # "Lines and tubes"
    parts = {_part(said.sign) for said in value} - {"other"}
    return not parts or _part(name.sign) in parts


def _part(sign: str) -> str:
    return chest_part(next(iter(SIGNS[sign].findings), "") if sign in SIGNS else sign)


@functools.lru_cache(CACHED_SENTENCES)
def _signs_with_stem_in(word: str) -> frozenset[str]:
    return frozenset(sign for sign, stems in _STEMS.items() if any(s in word for s in stems))


def _called_normal(words: str, found: list[Said]) -> Iterator[Said]:
    # In "an enlarged heart, mediastinum normal" the last word is about something else.
    abnormal = {said.sign for said in found if said.status in (Status.PRESENT, Status.UNCERTAIN)}
    for pattern, signs in _NORMAL.items():
        for match in pattern.finditer(words):
            yield from (Said(s, Status.ABSENT, *match.span()) for s in signs if s not in abnormal)


@functools.lru_cache(CACHED_SENTENCES)
def read_names(sentence: str, names: tuple[str, ...]) -> tuple[Said, ...]:
    """Returns what is said at each place that has the very words of one of these names."""
    words = masked = plain(sentence)
    spans = [(name, *match.span()) for name in names for match in _pattern(name).finditer(words)]
    if not spans:
        return ()
    for _, start, end in spans:  # a name's own words are no cues, as in `tube_removed`
        masked = masked[:start] + "x" * (end - start) + masked[end:]
    status_at = statuses(masked)
    found = [Said(name, status_at[end - 1], start, end) for name, start, end in spans]
    return tuple(_read_field(sentence, words, found))


@functools.lru_cache(1024)
def _pattern(name: str) -> re.Pattern[str]:
    """Matches the name's words, in the singular or the plural."""
    words = plain(term(name))
    stem = re.escape(re.sub(r"(?<=\w{3})(?:ies|y|(?<![su])s)$", "", words)).replace(r"\ ", " ?")
    return re.compile(rf"(?<!\S){stem}(?:e?s|ies|y)?(?!\S)" if words else "(?!)")


def located(sentence: str, said: Said) -> tuple[int, int]:
    """Returns where a statement starts and ends in the sentence as it was written."""
    word_at = _word_at(sentence)
    return word_at[said.start].start(), word_at[said.end - 1].end()


@functools.lru_cache(1)
def _word_at(sentence: str) -> list[re.Match[str]]:
    return [word for word in WORD.finditer(sentence) for _ in f"{spelt_out(word[0])} "]
