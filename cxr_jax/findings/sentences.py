"""Cuts a report into sentences, whether it is prose, wrapped prose or a list."""

import functools
import re

from cxr_jax.findings.words import SPELT_OUT

_WRAPPED_COLUMNS = 60  # a longer line was probably ended by the margin

_BULLET = r"(?:[-*>+\u2013\u2014](?=\s|[^\W\d])|\(?(?:\d\d?|[a-h])\)|\d\d?[.-](?!\d))"
# What may end a sentence. A space does where a list's lines have been joined.
_MARK = re.compile(r"[.!?\n*)|\u2022\u25cf\u25aa\u00b7]| (?<=[a-z] )(?= *[A-Z][a-z])")
_BLANK_LINE = re.compile(r"[ \t\r]*\n")
_AWAITS_VALUE = re.compile(r":\s*$")  # a blank line may come before it
_NEXT_BULLET = re.compile(rf"[ \t]*{_BULLET}")
_ITEM_NUMBER = re.compile(r"(?<!\S)(?:\(\w|\w|\d\d)\)\s")
_ANSWER = re.compile(r"\s*(?:no|none|nil|yes)\b[ \t\r]*(?:[.,;\n]|$)", re.IGNORECASE)
_CAPITALISED = re.compile(r"\s*[A-Z][a-z]")
_FIELD = re.compile(r"[ \t]*[A-Z][A-Za-z/]*(?: [A-Z/&]+){0,3}:")
_NEVER_LAST = re.compile(r"\b(?:vs|dr|cf|e\.g|i\.e)\b\.?", re.IGNORECASE)
_SHORTENED = frozenset(
    {"sm", "lg", "mod", "min", "sig", "signif", "approx", "bilat", "rt", "lt", "r", "l", "pulm"}
    | {"pl", "vasc", "poss", "prob", "susp", "evid", "eval", "incl", "esp", "prev", "def", "card"}
)
_FOR = re.compile(r" (?:for|of)\b", re.IGNORECASE)  # "neg. for", "hx. of"
_GOES_ON = re.compile(r",| (?:or|nor|and|is|has)\b", re.IGNORECASE)  # "no consol. or eff."
# The items under "No evidence of:" are all part of its sentence.
_OPEN_LIST = re.compile(r"\b(?:no|negative)\b[^\n]{0,40}\b(?:of|for|following):[ \t\r]*\n", re.I)

# How a line ends or begins where its sentence runs on...
_UNFINISHED = re.compile(
    r"(?:[,:/(-]|\b(?:no|not|nor|or|and|of|for|with|without|to|the|an?|in|on|any|is|are|was|were"
    r"|has|have|been|be|focal|pleural|pulmonary|acute|overt|definite|significant|large|suggest"
    r"|exclude|sided|(?:of|no)(?: the)? (?:left|right)))$",
    re.IGNORECASE,
)
_RUNS_ON = re.compile(
    r"[ \t]*(?:or|nor|and|of|is|are|was|were|has|have|to|with|cannot|can|may|that|which|previously"
    r"|no longer|swan|port|hickman|dobb?hoff"
    r"|seen|identified|none|(?:not|absent|resolved|removed)[ \t\r]*(?=[.\n]|$))\b",
    re.IGNORECASE,
)
# ...and where it does not, though no capital letter shows it.
_FINISHED = re.compile(
    r"(?:thorax|thoraces|ptx|effusions?|consolidations?|edema|fractures?|pneumonia|nodules?|mass"
    r"|atelectasis|megaly|opacity|opacities|infiltrates?|disease|process|abnormality|change"
    r"|congestion|failure|cough|fever|pain|seen|identified|clear|normal|none|situ|place"
    r"|removed|resolved)$",
    re.IGNORECASE,
)
_OPENER = re.compile(
    r"[ \t]*(?:left|right|bi(?:lateral|bas\w+)|[lr](?:[uml]l)?|lingular|small|large|tiny|trace"
    r"|mild|moderate|severe|new|old|patchy|enlarged|widened|heart|lungs?|pulmonary|pleural|rib"
    r"|cardiomegaly|atelectasis|consolidation|o?edema|effusion|pneumo\w+|pacemaker|picc|ett?|ngt?"
    r"|endotracheal|nasogastric|chest|central|no)\b",
    re.IGNORECASE,
)
_ALTERNATIVE = re.compile(r"(?![ \t]*no\b)[^.\n]{0,60}\bor\b", re.IGNORECASE)
_ADJECTIVE = re.compile(r"(?:al|ar|ic|ous|[a-z]ly|ed|ent|ble|left|right|rib|small|new)$", re.I)
_ACRONYM = re.compile(r"[ \t]*[A-Z]+\b")


@functools.lru_cache(8192)  # a scorer asks about each report several times
def split_sentences(text: str) -> tuple[tuple[int, str], ...]:
    """Returns where each sentence starts, and its text with its full stop."""
    sentences, start = [], 0
    for at in [*(mark.start() for mark in _MARK.finditer(text)), len(text)]:
        if (end := _end(text, start, at)) is None:
            continue
        piece = text[start:end]
        if any(map(str.isalpha, piece)):
            sentences.append((end - len(piece.lstrip()), piece.strip()))
        start = end
    return tuple(sentences)


def _end(text: str, start: int, at: int) -> int | None:
    """Returns where the sentence from `start` ends, if the mark `at` ends it."""
    match text[at : at + 1]:
        case ".":
            ends = _is_full_stop(text, at)
        case "?":  # "?pneumonia" is a doubt, and "Pneumonia? No" a template
            ends = text[at - 1 : at].isalnum() and not _ANSWER.match(text, at + 1)
        case " ":
            word = text[max(start, at - 24) : at].rpartition(" ")[2]
            ends = word.islower() and bool(_FINISHED.search(word) and _OPENER.match(text, at))
        case "\n" if _AWAITS_VALUE.search(text, max(start, at - 8), at):
            ends = bool(_FIELD.match(text, at + 1)) or _ends_item(text, start, at)
        case "\n":
            ends = bool(_BLANK_LINE.match(text, at + 1)) or _ends_item(text, start, at)
        case ")":
            number = _ITEM_NUMBER.search(text, max(start, at - 2), at + 2)
            if not number or "(" in text[max(start, at - 40) : number.start()].split(")")[-1]:
                return None
            return number.start()
        case "!" | "":
            ends = True
        case _:  # a bullet, which belongs to what follows. In "[**date**]" it is none
            is_bullet = text[at - 1 : at].isspace() and text[at + 1 : at + 2] != "*"
            return at if is_bullet and not _in_open_list(text, start, at) else None
    return min(at + 1, len(text)) if ends else None


def _is_full_stop(text: str, at: int) -> bool:
    before = text[max(0, at - 7) : at]
    if before[-1:].isdigit():
        return not text[at + 1 : at + 2].isdigit()
    word = before.rpartition(" ")[2].lower()
    if not word or (len(word) == 7 and word.isalpha()):  # nearly always, so it has to be quick
        return True
    if (found := _NEVER_LAST.search(text, max(0, at - 3), at + 3)) and found.start() < at:
        return False
    word = word.rpartition("\n")[2].lstrip("(?")
    if word in ("neg", "hx"):
        return not _FOR.match(text, at + 1)
    if word in SPELT_OUT and _GOES_ON.match(text, at + 1):
        return False
    return word not in _SHORTENED or bool(_CAPITALISED.match(text, at + 1))


def _in_open_list(text: str, start: int, at: int) -> bool:
    return bool(_OPEN_LIST.search(text, max(start, at - 400), at))


def _ends_item(text: str, start: int, at: int) -> bool:
    """Returns whether a line break ends a list's item, rather than wrapping a sentence."""
    line = text[max(start, at - 100) : at].rpartition("\n")[2].rstrip()
    tail, after = line[-24:], at + 1
    if not line or _in_open_list(text, start, after):
        return False
    if _NEXT_BULLET.match(text, after):
        return not tail.endswith(":") or not _ANSWER.match(text[after : after + 20].lstrip(" -*"))
    if _FIELD.match(text, after) or (tail.lower().endswith(" no") and ":" in tail[-5:]):
        return True
    if _UNFINISHED.search(tail) or _RUNS_ON.match(text, after):
        return False
    if _CAPITALISED.match(text, after):
        return True
    whole_line = text[max(0, at - 100) : at].rpartition("\n")[2]
    if len(whole_line) > _WRAPPED_COLUMNS or ". " in whole_line[5:]:  # prose
        return False
    if _ALTERNATIVE.match(text, after):
        return False
    opens = _OPENER.match(text, after) or (not line.isupper() and _ACRONYM.match(text, after))
    finished = _FINISHED.search(tail)
    if "." in text[after : after + 200]:
        return bool(opens and finished)
    return bool(finished or (opens and not _ADJECTIVE.search(tail)))  # no full stop: a list
