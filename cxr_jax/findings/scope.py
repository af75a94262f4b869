"""Negation and doubt: which words of a sentence they reach.

One pass from the left carries a status from each cue to the next. A cue that follows its subject
("is not seen", "cannot be excluded") then overrides the status of that subject.
"""

import enum
import re


class Status(enum.StrEnum):
    PRESENT = "present"
    ABSENT = "absent"
    UNCERTAIN = "uncertain"


_ADVERBS = r"(?:(?:\w+ly|well|now|also|again|since|still|be|been) ){0,3}"
_BE = r"(?:is|are|was|were|has|have|appears?|remains?)"
_SEEN = (
    r"(?:seen|identified|visuali[sz]ed|visible|present|evident|apparent|noted|appreciated"
    r"|demonstrated|detected|observed|in place)"
)
_GONE = r"(?:resolved|removed|cleared|discontinued|disappeared)"
_DENIAL = r"(?:no|not|without)"
_CHANGE = r"(?:changed?|increase|decrease|improve(?:d|ment)|progress(?:ed|ion)|difference)"
# Cleaned text has no commas, so the last word of a list's item has to mark its end.
_AFTER_FINDING = (
    r"(?:(?<=thorax )|(?<=thoraces )|(?<=effusion )|(?<=effusions )|(?<=consolidation )"
    r"|(?<=edema )|(?<=disease )|(?<=infiltrate ))"
)
_NEXT_ITEM = rf"(?:(?<=, )|(?<=and )|{_AFTER_FINDING})"

# Where two cues start at one word the first wins, so the exceptions come first.
_CUES = {
    # These look like denials, of a finding that is still there.
    "still": rf"{_DENIAL} (?:evidence of )?"
    r"(?:(?:\w+ly|significant|substantial|appreciable|relevant|interval|major|definite) ){0,3}"
    rf"(?:{_CHANGE}|worsening of)|no (?:larger|smaller|worse|better)(?=$| ,| and| than)"
    rf"|(?:{_BE} )?(?:not|near|nearly|almost|partial|partially|incomplete|incompletely|mostly"
    rf"|largely) (?:(?:complete|interval|yet) ){{0,2}}{_ADVERBS}(?:{_GONE}|resolution|clearing)"
    rf"|(?:{_BE} )?not {_ADVERBS}{_SEEN} (?:previously|before|(?:on|in) (?:the )?"
    r"(?:prior|previous|comparison|lateral|frontal|pa|ap))|not only",
    "doubt_subject": rf"(?:{_BE} )?(?:cannot|can t|cant|can not|(?:could )?not|difficult to) "
    rf"{_ADVERBS}(?:excluded|ruled out|exclude(?=$| (?:,|in|on|given)(?!\S)))"
    rf"|{_BE} {_ADVERBS}(?:possible|suspected|questioned|suggested|(?:less )?likely$|unlikely"
    r"|a (?:possibility|consideration))"
    rf"|(?:may|might|could|should|would|must) (?:have to )?{_ADVERBS}"
    r"(?:present|considered|excluded)|if (?:any|present)",
    "deny_subject": rf"(?:{_BE} )?(?:not|no longer|cannot) {_ADVERBS}{_SEEN}"
    rf"|{_BE} {_ADVERBS}(?:{_GONE}|absent|ruled out)"
    rf"|(?:{_GONE}|absent)(?=$| (?:[,;]|and|since|with|from|in|on)(?!\S))"
    rf"|{_AFTER_FINDING}{_GONE}|removal(?! of)|: (?:none|absent|negative|no$)",
    "aside": r"(?:evaluat|assess)\w+ for|(?:could|may|might) obscure|rule out|if(?: there is)?"
    r"|(?<!with )(?<!known )(?<!s )history of",
    "doubt": rf"(?:cannot|can t|cant|not|to) {_ADVERBS}(?:exclude|rule out)|may|might|could"
    r"|possib\w+|probabl[ey]|question\w*|suspicio\w+|suspect\w*|concern\w*|worrisome|suggest\w*"
    r"|likely|perhaps|presum\w+|equivocal|favor\w*|differential|either",
    "versus": r"versus|vs",
    "deny": r"no|without|neither|nor|negative for|(?:clear|free|absence|lack) of|absent"
    rf"|(?:resolution|removal|clearing) of|{_GONE}|rather than|not (?:due|related) to"
    rf"|not {_ADVERBS}(?:see|show|demonstrate|reveal|identify|suggest\w*|represent|have)",
    "deny_word": rf"(?:not|no longer|non) (?:appear |seem |to )*{_ADVERBS}\w+",
    "clause": r"but|however|although|though|while|whereas|except|(?:aside|apart) from|besides"
    r"|other than|despite|after|following|status post|[;:]|there (?:is|are|remains?)"
    r"|(?<!consistent )(?<!compatible )(?<!keeping )(?<!associated )with(?! (?:\w+ )?tip)"
    rf"|{_SEEN} (?:, )?and|(?:and|,) (?=(?:the|an?) (?:\w+ ){{1,5}}{_BE} )\w+"
    rf"|{_NEXT_ITEM}(?:the )?(?:heart(?: size)?|cardiac silhouette|lungs|lung volumes|aorta)"
    rf"(?= (?:{_BE}|\w+ly|enlarged|tortuous)\b)"
    rf"|{_NEXT_ITEM}(?:mild|mildly|minimal|stable|unchanged|persistent|low|placement|insertion"
    r"|(?:small|moderate|new|tortuous|degenerative|calcified)(?!(?: \S+){0,4} (?:or|andor) ))",
}
_CUE = re.compile(
    r"(?<!\S)(?:" + "|".join(f"(?P<{kind}>{cue})" for kind, cue in _CUES.items()) + r")(?!\S)"
)
_PREDICATE = re.compile(rf"(?<!that )(?<!which )\b(?:{_BE} {_ADVERBS}\w+|persists?\b)")
_CONJUNCTION = re.compile(r"\b(?:and|or|andor)\b")


def statuses(words: str) -> list[Status | None]:
    """The status of a finding that ends at each character of `words`.

    None stands where a finding is named and nothing is said of it: "to evaluate for pneumonia".
    """
    result: list[Status | None] = []
    status: Status | None = Status.PRESENT
    clause = 0
    for cue in _CUE.finditer(words):
        start, end = cue.span()
        result += [status] * (start - len(result))
        match cue.lastgroup:
            case "deny":
                status = Status.ABSENT
            case "deny_word":
                result += [Status.ABSENT] * (end - start)
            case "aside":
                status = None
            case "doubt" | "versus" if status is Status.PRESENT:  # not in "no suspicious mass"
                status = Status.UNCERTAIN
                if cue.lastgroup == "versus" and start:  # doubts the word before it too
                    result[start - 2] = status
            case "deny_subject" | "doubt_subject":
                verdict = Status.ABSENT if cue.lastgroup == "deny_subject" else Status.UNCERTAIN
                subject = clause + _subject_start(words[clause:start])
                if status is not Status.ABSENT:
                    result[subject:] = [verdict] * (start - subject)
                status, clause = Status.PRESENT, end
            case "clause" | "still":
                status, clause = Status.PRESENT, end
    return result + [status] * (len(words) - len(result))


def _subject_start(clause: str) -> int:
    """Where the last subject begins: after any earlier statement, and a comma outside a list."""
    clause = clause.rstrip(" ,")
    ends = [verb.end() for verb in _PREDICATE.finditer(clause) if verb.end() < len(clause)]
    comma = clause.rfind(",")
    is_list = _CONJUNCTION.search(clause, comma + 1)
    return max(0, *ends, 0 if is_list else comma)
