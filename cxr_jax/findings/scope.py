"""Negation and doubt: which words of a sentence they reach.

One pass from the left carries a status from each cue to the next. A cue that follows its subject
("is not seen") then overrides the status back to the start of its clause.
"""

import enum
import re


class Status(enum.StrEnum):
    PRESENT = "present"
    ABSENT = "absent"
    UNCERTAIN = "uncertain"


_SEEN = r"(?:seen|identified|visuali[sz]ed|visible|present|evident|noted|appreciated|demonstrated)"

# Where two cues start at one word the first wins, so the longer phrases come first.
_CUES = {
    "unchanged": r"(?:no|not|without) (?:\w+ ){0,2}(?:changed?|increased?|decreased?)",
    "doubt_after": r"(?:cannot|not|difficult to) (?:\w+ ){0,2}(?:excluded|ruled out)",
    "doubt": r"(?:cannot|not|to) (?:\w+ )?(?:exclude|rule out)|may|might|could|possibl[ey]"
    r"|probabl[ey]|question\w*|suspicious|suspect\w*|concern\w*|suggest\w*|likely|versus",
    "deny_after": rf"(?:not|no longer) (?:\w+ ){{0,2}}{_SEEN}"
    r"|(?:has|have|is|are|was|were) (?:\w+ ){0,2}(?:resolved|removed|cleared|absent)",
    "deny": r"no|not|without|neither|nor|negative for|(?:clear|free) of|absence of"
    r"|(?:resolution|removal|clearing) of|resolved",
    "clause": r"but|however|although|though|except|aside from|apart from|other than|there|;|:",
}
_CUE = re.compile(
    "(?<!\\S)(?:" + "|".join(f"(?P<{kind}>{cue})" for kind, cue in _CUES.items()) + ")(?!\\S)"
)


def statuses(words: str) -> list[Status]:
    """The status that a finding would have at each character of `words`."""
    result: list[Status] = []
    status, clause_start = Status.PRESENT, 0
    for cue in _CUE.finditer(words):
        result += [status] * (cue.start() - len(result))
        match cue.lastgroup:
            case "deny":
                status = Status.ABSENT
            case "doubt" if status is not Status.ABSENT:
                status = Status.UNCERTAIN
            case "clause" | "unchanged":
                status, clause_start = Status.PRESENT, cue.start()
            case "deny_after" | "doubt_after":
                verdict = Status.ABSENT if cue.lastgroup == "deny_after" else Status.UNCERTAIN
                result[clause_start:] = [verdict] * (cue.start() - clause_start)
                status, clause_start = Status.PRESENT, cue.start()
    return result + [status] * (len(words) - len(result))
