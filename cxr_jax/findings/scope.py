"""Works out which words of a sentence each negation or doubt reaches.

One pass from the left carries a status from each cue to the next. A cue that follows its subject
("is not seen", "cannot be excluded") then overrides the status of that subject.
"""

import enum
import re


class Status(enum.StrEnum):
    PRESENT = "present"
    ABSENT = "absent"
    UNCERTAIN = "uncertain"


class Silence(enum.Enum):
    """A finding is named, and neither asserted nor denied."""

    NAMED = enum.auto()  # "to evaluate for pneumonia", "pneumothorax was not assessed"
    UNDECIDED = enum.auto()  # it was looked for: "no conclusion can be drawn about edema"


_ADVERBS = r"(?:(?:\w+ly|well|now|also|again|since|still|be|been) ){0,3}"
_BE = r"(?:is|are|was|were|has|have|appears?|remains?)"
_SEEN = (
    r"(?:seen|identified|visuali[sz]ed|visible|present|evident|apparent|noted|appreciated"
    r"|demonstrated|detected|observed|found|shown|discernible|appreciable|in place|in situ)"
)
_GONE = (
    r"(?:resolved|removed|cleared|discontinued|disappeared|gone|explanted|evacuated"
    r"|(?:taken|pulled|come) out|(?:withdrawn|pulled)(?=$| (?:[,;]|since|in the interval)(?!\S)))"
)
_SHOW = r"(?:see|show|demonstrate|reveal|identify|detect|find|suggest\w*|indicate|represent|have)"
_ITEM_END = r"(?=$| [,;]| (?:pleural |pulmonary )?\w+ :)"  # or the next field of a template
_DENIAL = r"(?:no|not|without)"
_CHANGE = r"(?:changed?|increase|decrease|improve(?:d|ment)|progress(?:ed|ion)|difference)"
# Cleaned text has no commas, so the last word of a list's item has to mark its end.
_AFTER_FINDING = (
    r"(?<=rax |ces |ion |ons |ema |ase |ate )"  # a quick test first, as it is made at every word
    r"(?:(?<=thorax )|(?<=thoraces )|(?<=effusion )|(?<=effusions )|(?<=consolidation )"
    r"|(?<=edema )|(?<=disease )|(?<=infiltrate ))"
)
_NEXT_ITEM = rf"(?:(?<=, )|(?<=and )|{_AFTER_FINDING})"

# Where two cues start at one word the first wins, so the exceptions come first.
_CUES = {
    "undecided": r"no (?:conclusions?|determination|verdict)"
    r"|(?:no|insufficient) (?:\w+ )?evidence for or against|^not cleared"
    r"|no definite(?=(?: [^\s;]+){1,30}? but (?:it is not|neither is|none is) ruled out)"
    r"|review is needed to evaluate for",
    "unassessed_subject": rf"(?:: )?(?:{_BE} )?(?:not|cannot|(?:can|could) not) (?:be |been )?"
    r"(?:assessed|evaluated)(?=$| (?:[,;]|on|in|by|due|because|given|here|and|with)(?!\S))",
    "unassessed": r"not (?:assessed|evaluated)(?: for)?(?: :)?",
    # Before its finding, or after it. A bare minus has been read as a colon.
    "mark": rf"(?:: )?\((?:\+|-|\+-)\)|(?:: |{_AFTER_FINDING}):(?=$| [,;])",
    # These look like denials, of a finding that is still there.
    "still": rf"{_DENIAL} (?:evidence of )?"
    r"(?:(?:\w+ly|significant|substantial|appreciable|relevant|interval|major|definite) ){0,3}"
    rf"(?:{_CHANGE}|worsening of)|no (?:larger|smaller|worse|better)(?=$| ,| and| than)"
    rf"|(?:{_BE} )?(?:not|near|nearly|almost|partial|partially|incomplete|incompletely|mostly"
    rf"|largely) (?:(?:complete|interval|yet) ){{0,2}}{_ADVERBS}(?:{_GONE}|resolution|clearing)"
    rf"|(?:{_BE} )?not {_ADVERBS}{_SEEN} (?:previously|before|(?:on|in) (?:the )?"
    r"(?:prior|previous|comparison|lateral|frontal|pa|ap))|not only|no doubt"
    rf"|(?:{_BE} )?not {_ADVERBS}(?:(?:free|clear) (?:of|from)|without|absent|negative for)"
    rf"|(?:fail\w+|yet) to {_ADVERBS}(?:resolve|clear|improve)|no (?:resolution|clearing) of",
    "doubt_subject": rf"(?:: )?(?:{_BE} )?"
    r"(?:cannot|can t|cant|can not|(?:could )?not"
    r"|(?:difficult|hard|impossible|not possible) to) "
    rf"{_ADVERBS}(?:excluded|ruled out|(?:exclude|rule out)(?=$| (?:,|in|on|given)(?!\S)))"
    rf"|{_BE} {_ADVERBS}(?:possible|suspected|questioned|suggested|(?:less )?likely$|unlikely"
    r"|indeterminate(?! in age)|equivocal|a (?:possibility|consideration))"
    rf"|(?:may|might|could|should|would|must) (?:have to )?{_ADVERBS}"
    r"(?:present|considered|excluded)|if (?:any|present)"
    rf"|: (?:possible|probable|likely|questionable|suspected|equivocal|indeterminate){_ITEM_END}"
    r"|\?$",
    "deny_subject": rf"(?:: )?(?:{_BE} )?(?:not|no longer|cannot) {_ADVERBS}{_SEEN}"
    rf"|{_BE} {_ADVERBS}(?:{_GONE}|absent|ruled out|excluded(?! from))|ruled out$"
    rf"|(?:{_GONE}|absent)(?=$| (?:[,;]|and|since|with|from|in|on)(?!\S))"
    rf"|{_AFTER_FINDING}{_GONE}|removal(?! of)|[:?] (?:none|absent|negative(?! for))"
    rf"|(?:{_BE} )?not (?:recurred|reaccumulated|returned|developed|a feature)"
    rf"|[:?] (?:no(?: (?:definite|significant|acute|obvious))?(?: evidence(?: of)?| {_SEEN})?"
    rf"|n|n a|0|false|normal|clear|{_ADVERBS}{_GONE}){_ITEM_END}"
    rf"|(?:none(?: {_SEEN})?|negative|{_AFTER_FINDING}no){_ITEM_END}",
    # The colon of "no evidence of: ..." opens no clause.
    "list": r"(?:(?<=of )|(?<=for )|(?<=following )):|the following(?: :)?"
    r"|[:;] (?:e g|i e|specifically|namely|such as|including)",
    "aside": r"(?:evaluat|assess)\w+ for|(?:could|may|might) obscure|rule out|if(?: there is)?"
    r"|(?<!with )(?<!known )(?<!s )history of",
    "doubt_all": rf"(?:cannot|cant|not|\w+n t|to) {_ADVERBS}(?:exclude|rule out)|\?"
    r"|there (?:may|might|could)(?! not)",
    "doubt": r"may|might|could"
    r"|possib\w+|probabl[ey]|question\w*|suspicio\w+|suspect\w*|concern\w*|worrisome|suggest\w*"
    r"|likely|perhaps|presum\w+|equivocal|favor\w*|differential|either"
    r"|(?<!age )indeterminate(?! (?:in )?age)|inconclusive",
    "versus": r"versus|vs",
    "deny": r"no|without|neither|nor|negative for|(?:clear|free|absence|lack) of|absent"
    r"|^negative|free from|none of|excludes|rules out|mimick?\w*|simulat\w+"
    rf"|(?:resolution|removal|clearing) of|{_GONE}|rather than|not (?:due|related) to"
    rf"|(?:not|cannot|\w+n t|(?:fail\w*|unable) to) {_ADVERBS}{_SHOW}",
    "deny_word": rf"(?:not|no longer|non) (?:appear |seem |to )*{_ADVERBS}\w+",
    # These open a new statement even in a list of what was not decided.
    "statement": r"but|however|although|though|while|whereas|;|there (?:is|are|remains?)|impression"
    r"|(?<!that )(?<!whether )(?<!think )(?<!if )(?<!of )(?<!the )"
    r"(?:the (?:heart|aorta|mediastinum|lungs)|lung volumes)(?= (?:is|are|may) )",
    "clause": r"except|(?:aside|apart) from|besides"
    r"|other than|save for|in spite of|yet|despite|after|following|status post|:"
    rf"|{_AFTER_FINDING}(?:post|since)"
    r"|(?:underlying|adjacent to|beneath|behind|associated with|related to) the"
    r"|(?<!consistent )(?<!compatible )(?<!keeping )(?<!associated )with(?! (?:\w+ )?tip)"
    rf"|{_SEEN} (?:, )?and|(?:and|,) (?=(?:the|an?) (?:\w+ ){{1,5}}{_BE}\b)\w+"
    rf"|{_NEXT_ITEM}(?:the )?(?:heart(?: size)?|cardiac silhouette|lungs|lung volumes|aorta)"
    rf"(?= (?:{_BE}|\w+ly|enlarged|tortuous)\b)"
    rf"|{_NEXT_ITEM}(?:mild|mildly|minimal|stable|unchanged|persistent|low|placement|insertion"
    r"|(?:small|moderate|new|tortuous|degenerative|calcified)(?!(?: \S+){0,4} (?:or|andor) ))",
}
_CUE = re.compile(
    r"(?<!\S)(?:" + "|".join(f"(?P<{kind}>{cue})" for kind, cue in _CUES.items()) + r")(?!\S)"
)
_UNDECIDED = re.compile(rf"(?<!\S)(?:{_CUES['undecided']})(?!\S)")
_MARKS = {"(+)": Status.PRESENT, "(+-)": Status.UNCERTAIN}
_ENDS_LIST = ("statement", "doubt_all")
_PREDICATE = re.compile(rf"(?<!that )(?<!which )\b(?:{_BE} {_ADVERBS}\w+|persists?\b)")
_CONJUNCTION = re.compile(r"\b(?:and|or|andor)\b")


def leaves_open(words: str) -> bool:
    """Returns whether the sentence says that something was looked for and not decided."""
    return bool(_UNDECIDED.search(words))


def statuses(words: str) -> list[Status | Silence]:
    """Returns what is said of a finding that ends at each character of `words`."""
    result: list[Status | Silence] = []
    status: Status | Silence = Status.PRESENT
    clause = 0
    marks_lead = False  # "(-) effusion (+) edema", rather than "effusion (-) edema (+)"
    listing = False  # what was not decided or not assessed, whatever words the items have
    for cue in _CUE.finditer(words):
        start, end = cue.span()
        result += [status] * (start - len(result))
        listing = listing and cue.lastgroup not in _ENDS_LIST
        match cue.lastgroup:
            case "undecided" | "unassessed":
                status = Silence.UNDECIDED if cue.lastgroup == "undecided" else Silence.NAMED
                listing = True
            case _ if listing:
                pass
            case "unassessed_subject":
                subject = clause + _subject_start(words[clause:start])
                if not _PREDICATE.search(words, clause, start) and words[start - 2 : start] != ", ":
                    result[subject:] = [Silence.NAMED] * (start - subject)
                status, clause = Status.PRESENT, end
            case "mark":
                marked = _MARKS.get(cue[0].removeprefix(": "), Status.ABSENT)
                opens = start == 0 or words[start - 2] in ",;"
                last = words[end + 1 : end + 2] in ("", ",", ";") or words.endswith(")")
                if marks_lead := marks_lead or opens or (cue[0][0] == ":" and not last):
                    status = marked
                else:
                    subject = clause + _subject_start(words[clause:start])
                    result[subject:] = [marked] * (start - subject)
                    status, clause = Status.PRESENT, end
            case "deny":
                status = Status.ABSENT
            case "doubt_all":  # even in "the lack of a lateral view does not exclude ..."
                status = Status.UNCERTAIN
            case "deny_word":
                result += [Status.ABSENT] * (end - start)
            case "aside":
                status = Silence.NAMED
            case "doubt" | "versus" if status is Status.PRESENT:  # not in "no suspicious mass"
                status = Status.UNCERTAIN
                if cue.lastgroup == "versus" and start:  # doubts the word before it too
                    result[start - 2] = status
            case "deny_subject" | "doubt_subject":
                verdict = Status.ABSENT if cue.lastgroup == "deny_subject" else Status.UNCERTAIN
                subject = clause + _subject_start(words[clause:start])
                if status is not Status.ABSENT or (subject > clause and "exclu" in cue[0]):
                    result[subject:] = [verdict] * (start - subject)
                status, clause = Status.PRESENT, end
            case "statement" | "clause" | "still":
                status, clause = Status.PRESENT, end
    return result + [status] * (len(words) - len(result))


def _subject_start(clause: str) -> int:
    """Returns where the last subject begins: after any statement, and a comma outside a list."""
    clause = clause.rstrip(" ,")
    ends = [verb.end() for verb in _PREDICATE.finditer(clause) if verb.end() < len(clause)]
    comma = clause.rfind(",")
    is_list = _CONJUNCTION.search(clause, comma + 1)
    return max(0, *ends, 0 if is_list else comma)
