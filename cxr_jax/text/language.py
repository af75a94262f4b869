"""Tells whether reports are in English, the only language that the labelers read.

A report is English unless there is evidence against it that no English report could give. A terse
one has few English words, and abbreviations such as LA or DE are words in other languages.
"""

import re
from collections.abc import Sequence

_ENGLISH = re.compile(
    r"\b(?:the|and|are|with|without|not|there|this|that|from|have|been|which|seen|within|left"
    r"|right|upper|lower|lungs?|heart|chest|size|clear|small|large|new|old|low|acute|evidence"
    r"|effusions?|disease|changes?|ribs?|bones?|spine|tubes?|lines?|none|airspace|study|cardiac"
    r"|unremarkable|atelectasis|fractures?|nodules?|mass|pneumonitis|of|or|to|at|for|has|may|be"
    r"|could|pain|history|\w{3,}(?:ed|ly|ity|ities|ous|ary|ness|ing))\b"
)
# Words of Romance, Germanic and a few other languages that are no name, term or abbreviation here.
_FOREIGN = re.compile(
    r"\b(?:derrame|derech[oa]|izquierd[oa]|direit[oa]|esquerd[oa]|pulmonar(?:es)?|polmon\w+|senza"
    r"|pleurales|pleurais|pleuric[oa]|cardiac[oa]|\w*neumot[oó]ra\w+|normales|hallazgos|versamento"
    r"|silueta|infiltrad[oa]s?|cardiomegali[ae]|pas de|avec|aucune?|gauche|pulmonaires?|cardiaque"
    r"|[eé]panchement|kein(?:e[nr]?)?|ohne|nicht|rechts|\w*erguss|\w*befund|geen|zonder|normaal"
    r"|ingen|ikke|tidak|normaldir|sin (?:edema|evidencia|alteraciones)|não)\b"
)
_WORD = re.compile(r"[^\W\d_]{2,}")
# So many different words of an English report, or of a source of several, include a common one.
_REPORT_WORDS, _SOURCE_WORDS = 20, 12


def is_english(report: str) -> bool:
    """Returns whether one report may be English. A text such as "Normal." or "" may be."""
    text = report.lower()
    english = len(_ENGLISH.findall(text))
    if len(_FOREIGN.findall(text)) > english:
        return False
    is_latin = 2 * len(re.findall("[a-z]", text)) >= sum(map(str.isalpha, text))
    return bool(english) or (is_latin and len(set(_WORD.findall(text))) < _REPORT_WORDS)


def in_english(reports: Sequence[str]) -> list[bool]:
    """Returns whether each report of one source is English. None is, if most are not.

    Judging them together catches the short reports of a foreign source, such as "Normal.".
    """
    each = list(map(is_english, reports))
    written = [report.lower() for report in reports if report.strip()]
    words = set(_WORD.findall(" ".join(written)))
    english = sum(bool(_ENGLISH.fullmatch(word)) for word in words)
    lacks_english = len(written) > 1 and len(words) >= _SOURCE_WORDS and english < 0.03 * len(words)
    return [False] * len(each) if lacks_english or 2 * each.count(False) > len(written) else each
