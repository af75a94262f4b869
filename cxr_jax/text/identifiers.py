"""Finds what could identify a person in an English report, and takes it out.

Patterns cannot find a name that nothing marks as one. Training therefore also keeps only the
words that several patients' reports share.
"""

import re
from collections.abc import Iterable, Iterator

REMOVED = "XXXX"  # Open-i's mark for a removed word

Span = tuple[int, int]

# Words that pass a result on, and say nothing of the chest.
_CLERICAL = """a about above accession acknowledged address advised after also am an and any
    approved approximately are as at attending authorised authorized back be been before being
    birth born by call called care case cc charge clinic clinical clinician colleague communicated
    confirmed consultant contact contacted conveyed critical date dated department dictated
    dictation directly discovery discussed dob doctor dr drs during e-mail ed electronically email
    emailed emergency er exam examination ext extension family fax fellow finding findings for from
    given gp had has have he her him his hospital hours house hrs icu id immediately in informed
    interpretation interpreted is it its jr m.d mail md me medical minutes miss mr mrn mrs ms my
    name no notified np number nurse nursing of office officer on or ordering our over pa paged
    pager patient per person personally phone phoned physician please pm practitioner preliminary
    primary prof professor provider questions radiologist radiology read received record referring
    regarding relayed report reported resident result results reviewed rn sent service she signed
    spoke staff study surgeon surgery team technologist tel telephone telephoned that the their
    these they this those time to today transcribed understanding unit us verbally verified via
    ward was we were who whom will with xxxx you"""
_CLERICAL_WORDS = frozenset(_CLERICAL.split())
# Words that end a name where no capital letters show its end.
_CLINICAL = """abdomen acute agrees angiogram angiography aorta ap bilateral bones but cannot
    cardiac cardiology cardiomegaly caution chest clear comparison consolidation contrast could ct
    denies did does edema effusion evaluation follow-up fracture frontal heart history if image
    images imaging impression large lateral left lesion lung lungs mass mediastinum might mild
    moderate mri new nodule normal not noted opacity outside placed pleural pneumonia pneumothorax
    portable possible presents previous prior pulmonary radiograph recommend recommended recommends
    requested respiratory right scan severe should shows spine stable states there thoracic trauma
    unchanged vascular view views when where which without would"""
_NO_NAME = _CLERICAL_WORDS | frozenset(_CLINICAL.split())
_PARTICLES = frozenset(
    ["al", "bin", "da", "de", "del", "der", "di", "el", "la", "le", "van", "von"]
)

_MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)"
)
_DAY, _YEAR = r"(?:[12]\d|3[01]|0?[1-9])", r"(?:19|20)\d\d"
_NTH = rf"{_DAY}(?:st|nd|rd|th)?"
_NO_UNIT = r"(?![.,]\d| ?(?:[cm]m|ml|cc|mg|%|ribs?\b|vertebra|thoracic|of\b))"
_NUMBERS = re.compile(
    rf"""(?<!\w)(?:
      [\w.+-]{{1,64}}@[\w-]+(?:\.[\w-]+)+ | (?:https?://|www\.)\S*\w
    # Dates
    | {_YEAR}[-/.]\d\d?[-/.]\d\d?(?:T[\d:]+)? | {_DAY}[-/.]{_DAY}[-/.]{_YEAR}
    | (?<!rib\ )(?<!ribs\ )(?<![-/.]){_DAY}(?P<mark>[-/.]){_DAY}(?P=mark)\d\d(?!\ ?(?:[cm]m|rib))
    | \d\d?[-/]{_YEAR}{_NO_UNIT.replace(" ", "[ ]")}
    | {_NTH}(?:\ of\ |[-/ ])?{_MONTH}(?:\.?(?:\ ?,\ ?|[-/ ])?{_YEAR}|[-/]?\d\d|(?<!may))
    | {_MONTH}(?:\ ?\.)?[-/ ]?(?:{_NTH}(?:(?:\ ?,\ ?|[-/ ]){_YEAR})?|(?:of\ |,\ )?{_YEAR})
      (?!\ ?[cm]m)
    | (?:(?<=\bon\ )|(?<=since\ )|(?<=dated\ )|(?<=from\ )){_DAY}/\d\d?(?!/)
      {_NO_UNIT.replace(" ", "[ ]")}
    # Times
    | (?<=\bat\ )\d\d?:\d\d(?::\d\d)?(?:\ ?[ap]m)? | \d\d?:\d\d(?:\ ?[ap]m|(?=\ ?(?:h|[ap]\.m)))
    # Telephone and record numbers
    | \+\d[\d ().-]{{6,18}}\d | \(\d{{2,5}}\)\ ?\d{{3,4}}[-. ]?\d{{3,4}}
    | (?<![\d.])\d{{2,5}}(?:[-. ]\d{{3,6}}){{2,3}}(?!\ ?[cm][ml])
    | \d{{3}}-(?:\d\d-)?\d{{4}}(?!\ ?(?:ml|cc)) | \d{{1,3}}(?:,\d{{3}}){{2,}}
    | (?:[a-z\d]{{1,8}}[-/]){{0,3}}[a-z]{{0,8}}(?<!\d\.)\d{{5,}}[a-z\d]*(?:[-/]\w+)*
    | [a-z]{{1,4}}-?\d{{4}}(?:-\d+)*
    )(?!\w)""",
    re.IGNORECASE | re.VERBOSE,
)
_NUMBERED = re.compile(
    r"\b(?:mrn|acc|accession|record|account|ssn|nhs|id|pager|beeper|ext|extension|phone|tel|fax"
    r"|dob|(?:hospital|patient|case|unit)(?= ?(?:number|no\b|#)))"
    r"(?:[ .:#]|number|no\b|is\b){0,8}(?P<value>(?:[a-z]{1,4}-?)?\d[\d-]\d?-?\d[\w/-]*)",
    re.IGNORECASE,
)
# MR, MS and DR also name a scan or an illness, so in capitals they need more to be titles.
_TITLE = re.compile(
    r"\b(?!M[RS]\. [A-Z][a-z])(?:(?i:drs?|mrs?|ms|mx|prof) ?\. ?"
    r"|(?:Drs?|drs?|Mrs?|mrs?|MRS|Ms|Prof|DR(?= [A-Z]{3})) "
    r"|(?i:miss(?= (?-i:[A-Z]))|patient(?= (?-i:[A-Z][a-z]))) "
    r"|(?i:(?:patient|name|radiologist|physician|assistant|attending|resident|technologist|cc)"
    r" ?: ?))"
)
# Only a person can follow these, so the next words are a name however they are written.
_BEFORE_PERSON = re.compile(
    r"\b(?:(?:signed|dictated|authori[sz]ed|approved|transcribed|acknowledged)(?: off)? by"
    r"|(?:discussed|spoke) (?:with|to|by)|(?:communicated|(?:tele)?phoned|relayed|conveyed"
    r"|notified|paged|faxed|e-?mailed) (?:to|by)):? ",
    re.IGNORECASE,
)
# "Verified by ultrasound" and "the nurse reports" name nobody, so here a name needs its capital.
_BEFORE_AGENT = re.compile(
    r"\b(?:(?:reported|read|verified|reviewed|interpreted|called|ordered|requested|referred) by:?"
    r"|(?:reviewed|communicated) with|called to|doctor|professor|nurse) ",
    re.IGNORECASE,
)
# Further on in such a sentence, only a capital letter marks a name. What follows "referred with"
# or "reported with" is an illness, as in "referred with Crohn's disease".
_TELLING = re.compile(
    r"\b(?:(?P<talk>discussed|communicated|called|(?:tele)?phoned|relayed|conveyed|notified|spoke"
    r"|paged|faxed|e-?mailed|reviewed)|signed|dictated|reported|read|verified|authori[sz]ed"
    r"|approved|transcribed|interpreted|acknowledged|ordered|requested|referred)\b[^.]{0,200}",
    re.IGNORECASE,
)
_TO_WHOM = re.compile(
    r"\b(?:(?P<talk>with|and)|by|to|notified|paged|called) (?=[A-Z](?:[a-z']|\. ?[A-Z]))"
)
_WORD = re.compile(
    r"(?:(?P<initial>[^\W\d_]) ?\.|(?P<word>[^\W\d_]+(?:['\u2019-][^\W\d_]+)*)(?!\w))"
)
_BEFORE_DEGREE = re.compile(
    r"\b(?:(?:[A-Z]\. ?|[A-Z][\w'-]{1,30} ){1,2}[A-Z][\w'-]{1,30}(?=,? (?:M\.?D|D\.O|R\.?N|NP|PA-C"
    r"|MBBS|FRCR)\b)|(?:[^\W\d]{2,30} )?[^\W\d]{2,30}(?= ?, (?i:md|m ?\. ?d|rn|mbbs|frcr)\b))"
)
_SENTENCE_END = re.compile(r"(?<=[.!?])(?<!\b[A-Za-z]\.)(?<!\b(?i:dr|mr|ms)\.)(?<!\b(?i:mrs)\.)\s+")
_VERTEBRA = re.compile(r"[ctls]\d\d?", re.IGNORECASE)


def find_identifiers(text: str) -> list[str]:
    """Returns the record numbers, dates, addresses and marked names in a text."""
    return [text[start:end] for start, end in _merged(_spans(text))]


def scrub(text: str, known: Iterable[str] = ()) -> str:
    """Replaces each identifier by REMOVED, and drops the sentences that held nothing else.

    `known` are values to take out wherever they stand, such as the patient's own name.
    """
    if not (spans := _merged([*_spans(text), *_known_spans(text, known)])):
        return text
    for start, end in reversed(spans):
        text = text[:start] + REMOVED + text[end:]
    return " ".join(s for s in _SENTENCE_END.split(text) if not _is_clerical(s))


def _is_clerical(sentence: str) -> bool:
    words = re.findall(r"[^\W\d_]{2,}", sentence.lower())
    return REMOVED in sentence and _CLERICAL_WORDS.issuperset(words)


def _spans(text: str) -> Iterator[Span]:
    if re.search(r"[\d@]|www\.|://", text):
        yield from (match.span() for match in _NUMBERS.finditer(text))
        yield from (match.span("value") for match in _NUMBERED.finditer(text))
    for match in *_TITLE.finditer(text), *_BEFORE_PERSON.finditer(text):
        yield from _name_at(text, match.end())
    for match in _BEFORE_AGENT.finditer(text):
        if text.islower() or text[match.end() : match.end() + 1].isupper():
            yield from _name_at(text, match.end())
    for telling in _TELLING.finditer(text):
        for match in _TO_WHOM.finditer(text, telling.start(), telling.end() + 3):
            if telling["talk"] or not match["talk"]:
                yield from _name_at(text, match.end())
    if re.search(r"(?i)\b(?:m ?\.? ?d|d\.o|r\.?n|np|pa-c|mbbs|frcr)\b", text):
        for match in _BEFORE_DEGREE.finditer(text):
            for word in _WORD.finditer(text, *match.span()):
                if word[0].lower() not in _NO_NAME:
                    yield word.span()


def _name_at(text: str, start: int) -> Iterator[Span]:
    """Yields up to four words of a name. If the first has a capital, so must the others."""
    position, capitals = start, text[start : start + 1].isupper()
    for _ in range(4):
        if not (match := _WORD.match(text, position)):
            return
        if word := match["word"]:
            unlike = capitals and word.islower() and word not in _PARTICLES
            if unlike or word.lower() in _NO_NAME:
                return
        yield match.span()
        # "Lee, Ann" is one name, and "Drs. Lee and Roe" are two.
        gap = re.match(r"(?:,| and| &) (?=[A-Z][a-z])|\^| ?", text[match.end() : match.end() + 7])
        position = match.end() + (gap.end() if gap else 0)


def _known_spans(text: str, known: Iterable[str]) -> Iterator[Span]:
    lower = text.lower()
    for value in known:
        is_name = not any(map(str.isdigit, value))
        for piece in re.findall(r"[^\W\d_]{2,}", value) if is_name else [value]:
            # A short number could be a size, and T11 a vertebra.
            short = len(piece) < (4 if piece.isdigit() else 2) or _VERTEBRA.fullmatch(piece)
            if short or piece.lower() not in lower or piece.lower() in _NO_NAME:
                continue
            for match in re.finditer(rf"(?<!\w){re.escape(piece)}(?!\w)", text, re.IGNORECASE):
                # The effusion of a Mr. Small is still small.
                if not (is_name and match[0].islower()) or text == lower:
                    yield match.span()


def _merged(spans: Iterable[Span]) -> list[Span]:
    """Joins the spans that overlap, or that one character parts."""
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1] + 1:
            start, before = merged.pop()
            end = max(end, before)
        merged.append((start, end))
    return merged
