"""Finds the findings, the impression and the indication in a free-text report."""

import difflib
import functools
import itertools
import re

from cxr_jax.text.headings import with_headings
from cxr_jax.text.markup import plain_text

SECTIONS = ("findings", "impression", "both")

# Headings that are known in any letter case. Any other must be in capitals.
_KNOWN = (
    r"(?:(?i:findings?(?: ?(?:and|&|/) ?impressions?)?|impressions?|conclusions?|technique"
    r"|recommendations?(?:\(s\))?|notifications?|comparisons?"
    r"|(?:clinical )?(?:indications?|history))"
    # These need a capital, since wrapping can bring "prior exam:" to the start of a line.
    r"|(?=[A-Z])(?i:opinion|report|exam(?:ination)?|procedure|addendum|reason for (?:the )?\w+"
    r"|comparison (?:stud(?:y|ies)|exams?|films?)|clinical (?:details|information|data|question)"
    r"|(?:(?:reporting|referring|ordering|attending) )?(?:radiologist|physician)|signature"
    r"|physician assistant))"
)
_PARTS = r"(?:Lungs?|Heart|Cardi[a-z]+|Mediastinum|Pleura|Bones?|Lines|Tubes)\b[A-Za-z ,/&]{0,40}"
_SIGNED = (
    r"(?i:signed|dictated|reported|read|verified|authori[sz]ed|approved|reviewed|transcribed"
    r"|interpreted|finali[sz]ed|authenticated)"
)
_NAME = r"[A-Z][\w'.-]*(?: [A-Z][\w'.-]*){0,3}"
_OPENS = r"(?:^[ \t]*|(?<=[.!?])[ \t]+)"  # a line or a sentence
_HEADER = re.compile(
    # Most places can start no heading, and saying so first makes the search several times faster.
    r"(?=^|(?<=[.!?])|\b(?:[FIC]|[Tt](?i:his)|[Ee](?i:lec)|[Dd](?i:igi)))(?:"
    rf"(?P<end>^[ \t]*_{{8,}}[ \t]*$"  # a rule across the page ends a section, as a signature does
    rf"|{_OPENS}(?:[*(\[-]+ ?)?(?=[A-Z])(?i:(?:this|final) (?:report|document|exam\w*|study) "
    rf"(?:was |has been )?|report )?(?i:electronically |digitally |e-)?{_SIGNED}"
    rf"(?i:(?: and \w+| off)?(?: by\b| ?:))"
    rf"|(?i:(?:this \w+ (?:was|has been) )?\b(?:electronically|digitally) {_SIGNED})"
    rf"|{_OPENS}(?i:I(?: have)? personally reviewed|end of (?:report|impression))"
    rf"|{_OPENS}(?:Dr\.? {_NAME}(?<!\.)|(?:Dr\.? )?{_NAME},? (?:M\.?D\.?|D\.O\.|FRCR|MBBS))[ \t]*$)"
    rf"|{_OPENS}(?:#+ )?\**{_KNOWN}\**[ \t]*:\**"
    r"|^[ \t]*(?:FINDINGS|IMPRESSION|CONCLUSION)(?:[ \t.;]*$| +[-\u2013] )"
    r"|^[ \t]*(?:#+ )?\**(?=[A-Z])"
    r"(?i:findings|impression|conclusion|indication|(?:clinical )?history|comparison|technique)"
    r"\**[ \t]*$"
    rf"|{_OPENS}[A-Z][A-Z_ ()/,&-]{{1,80}}:"
    rf"|^[ \t]*{_PARTS}:"
    # An export that flattens lines leaves headings in mid-sentence.
    r"|\b(?:FINDINGS|Findings|IMPRESSION|Impression|CONCLUSION|COMPARISON|INDICATION):)",
    re.MULTILINE,
)
_FINAL_REPORT = re.compile(r"^[ \t]*FINAL REPORT[ \t]*$", re.MULTILINE)
_OTHER = re.compile(
    r"HISTORY|INDICATION|COMPARISON|TECHNIQUE|REASON|RECOMMEND|NOTIFICATION|CLINICAL|ADDENDUM"
    r"|COMMUNICAT|ATTEST|SIGNATURE|RADIOLOGIST|PHYSICIAN|ACCESSION|MEDICAL CONDITION|WET READ"
    r"|^\W*(PATIENT|NAME|PATIENT NAME|MRN|DOB|CC|NOTE|SUMMARY|DIAGNOSIS|ATTENDING|RESIDENT)\W*$"
)
_INDICATION = re.compile(r"INDICATION|HISTORY|REASON|CLINICAL (DETAILS|INFORMATION|DATA|QUESTION)")
_EXAM = re.compile(r"EXAM|STUDY|PROCEDURE|\bDATE\b")
_VIEW = re.compile(
    r"\b(PA|AP|LAT|LATERAL|FRONTAL|PORTABLE|UPRIGHT|SUPINE|VIEWS?|CHEST(?! [TW]))\b|^\W*REPORT\W*$"
)
_ANATOMY = re.compile(
    r"\b(LUNGS?|HEART|CARDI\w+|MEDIASTIN\w+|PLEURA\w*|HILA\w*|BONES?|OSSEOUS|RIBS?|TISSUES?"
    r"|WALL|LINES|TUBES?|DEVICES?|ABDOMEN)\b"
)

# What a typed heading may have been meant as, and the marks that stand in for its colon.
_TITLES = (
    *("FINDINGS", "IMPRESSION", "CONCLUSION", "FINDINGS AND IMPRESSION", "RECOMMENDATION"),
    *("INDICATION", "HISTORY", "COMPARISON", "TECHNIQUE", "EXAMINATION", "REASON FOR EXAM"),
    *("CLINICAL INDICATION", "CLINICAL HISTORY", "CLINICAL DETAILS", "CLINICAL INFORMATION"),
    "CLINICAL FINDINGS",
)
_SHORT_TITLES = {"HX": "HISTORY", "IND": "INDICATION", "IMP": "IMPRESSION", "COMP": "COMPARISON"}
_NOT_TITLES = ("COMPRESSION", "DEPRESSION")  # a letter or two from IMPRESSION
_TYPED_HEADING = re.compile(
    r"(?:^[ \t]*(?:[-*] )?|(?<=[.!?])[ \t]+(?=[A-Z]))"
    r"(?P<title>[A-Za-z]{2,16}(?: [A-Za-z]{2,12}){0,2})"
    r"[ \t]*(?::-?|[;=]|[-\u2013\u2014]+>?)",
    re.MULTILINE,
)
# A heading with no mark at all, as a page that was copied into one line leaves it.
_BARE_TITLES = "|".join(sorted((*_TITLES, "REPORT", "OPINION"), key=len, reverse=True))
_BARE_HEADING = re.compile(
    r"(?:^[ \t]*|(?<=[.!?])[ \t]+|(?<=[a-z\d])[ \t]+(?=[A-Z]{3})"
    r"|[ \t](?=(?:FINDINGS|IMPRESSION|CONCLUSION) [A-Z][a-z]))(?=[A-Z])"
    rf"(?P<title>(?>(?i:(?:{_BARE_TITLES})(?:S|INATION)?)))\.?[ \t]+(?=[\w?])",
    re.MULTILINE,
)
# The same in text that has been lower-cased, where the whole order has to vouch for them.
_LOWER_HEADINGS = re.compile(
    r"\A((?:clinical )?(?:history|indication)) (.{1,500}?\. findings) (.{1,5000}?\. impression) "
)
_CAPITALISED = re.compile(r"[A-Z][a-z]|An? [a-z]|\d[.)] ")
# "FINDINGS ARE STABLE" and "HISTORY OF TRAUMA" are sentences.
_PROSE = re.compile(
    r"(?:is|are|was|were|of|on|in|to|for|with|as|and|may|consistent|compatible|suggest\w*"
    r"|concerning|suspicious|discussed|made)\b",
    re.IGNORECASE,
)


def parse_sections(report: str) -> tuple[str, str]:
    """Returns the findings and the impression, unwrapped. A missing one is empty."""
    texts = _sort_text(report)
    return texts.get("findings") or texts.get("view", ""), texts.get("impression", "")


def has_headings(report: str) -> bool:
    """Returns whether the report has a heading for any section."""
    return not _sort_text(_mended(report)).keys().isdisjoint(("findings", "impression", "other"))


def cut_report(report: str) -> tuple[str, str]:
    """Returns the findings and the impression of a table's cell.

    Prose under no heading is the findings. Markup is removed, and a heading may be misspelt, end in
    a dash or have no mark.
    """
    text = _mended(report)
    if not has_headings(report):
        signatures = _HEADER.finditer(text) if "end" in _sort_text(text) else ()
        end = next((header.start() for header in signatures if header["end"]), None)
        return text[:end].strip(), ""
    findings, impression = parse_sections(text)
    opening = _sort_text(text)["opening"]
    return findings or (opening if opening.endswith(".") else ""), impression  # not a title


def one_section(report: str, section: str, impression: str | None = None) -> str:
    """Returns a section of a table's report, whose impression may have a cell of its own.

    With neither such a cell nor headings, the report is taken to be that section already.
    """
    findings, own = cut_report(report)
    if impression is None and not has_headings(report):
        return findings
    return section_text(findings, " ".join(cut_report(impression or "")).strip() or own, section)


def section_text(findings: str, impression: str, section: str) -> str:
    """Returns the named section. With `both`, each of the two stands under its heading."""
    if section == "both":
        return with_headings(findings, impression)
    return (findings if section == "findings" else impression).strip()


def indication_in(report: str) -> str:
    """Returns what stands under INDICATION, HISTORY and the like, above the findings.

    Findings often follow with no heading of their own, so it ends with its paragraph. If no heading
    marks the findings, it ends with its first line or sentence.
    """
    end = r"\n ?\n" if _sort_text(report).get("findings") else r"\n|(?<=[.!?]) "
    (body, headers), pieces = _find_headers(report), []
    for header, after in itertools.zip_longest(headers, headers[1:]):
        kind = "end" if header["end"] else _kind(header[0].upper())
        if kind in ("findings", "impression"):
            break
        if kind == "other" and _INDICATION.search(header[0].upper()):
            text = body[header.end() : after and after.start()]
            text = re.sub(r"\A ?\n(?! ?\n)", "", text)  # it may start on the next line
            pieces.append(re.split(end, text)[0])
    return " ".join(" ".join(pieces).split())


def cut_indication(report: str) -> str:
    """Returns the indication of a table's cell, if the cell has headings."""
    return indication_in(_mended(report)) if has_headings(report) else ""


def indication_cell(cell: str) -> str:
    """Returns a cell that is meant to be the indication, less any report that came with it."""
    text = _mended(cell)
    body, headers = _find_headers(text)
    for header in headers:
        if header["end"] or _kind(header[0].upper()) in ("findings", "impression"):
            return indication_in(text) or body[: header.start()].strip()
    return plain_text(cell)


@functools.lru_cache(maxsize=2)  # the functions above ask about one report in turn
def _mended(report: str) -> str:
    """Returns the report as plain text, with each heading spelt right and ending in a colon."""

    def heading(typed: re.Match[str]) -> str:
        title = _title(typed["title"].upper())
        return f"\n{title}: " if title else typed[0]

    return _mark_bare_headings(_TYPED_HEADING.sub(heading, plain_text(report)))


def _mark_bare_headings(text: str) -> str:
    """Gives a colon to each heading that has no mark.

    A title in capitals before ordinary text is a heading. Any other could open a sentence, so it
    counts only among several that include the findings or the impression.
    """
    text = _LOWER_HEADINGS.sub(r"\1: \2: \3: ", text)
    titles = {
        found.start(): found["title"].upper()
        for found in _BARE_HEADING.finditer(text)
        if _CAPITALISED.match(text, found.end())
        or (found["title"].isupper() and not _PROSE.match(text, found.end()))
    }
    is_template = len(titles) > 1 and not {"findings", "impression"}.isdisjoint(
        map(_kind, titles.values())
    )

    def heading(found: re.Match[str]) -> str:
        stands_out = found["title"].isupper() and _CAPITALISED.match(text, found.end())
        is_heading = found.start() in titles and (is_template or stands_out)
        return f"\n{titles[found.start()]}: " if is_heading else found[0]

    return _BARE_HEADING.sub(heading, text)


@functools.lru_cache(maxsize=4096)
def _title(typed: str) -> str | None:
    close = difflib.get_close_matches(typed, (*_TITLES, *_NOT_TITLES), n=1, cutoff=0.85)
    return close[0] if close and close[0] in _TITLES else _SHORT_TITLES.get(typed)


@functools.lru_cache(maxsize=2)
def _find_headers(report: str) -> tuple[str, list[re.Match[str]]]:
    """Returns the body of the report, and its headings."""
    report = re.sub(r"[^\S\n]{2,}|[^\S\n ]", " ", re.sub(r"\r\n?", "\n", report))
    # Addenda and preliminary readings sit above FINAL REPORT.
    body = next((part for part in reversed(_FINAL_REPORT.split(report)) if part.strip()), "")
    return body, list(_HEADER.finditer(body))


@functools.lru_cache(maxsize=2)
def _sort_text(report: str) -> dict[str, str]:
    """Returns the text under each kind of heading, and the `opening` above them all."""
    body, headers = _find_headers(report)
    starts = [header.start() for header in headers] + [len(body)]
    texts = {"opening": body[: starts[0]].split()}
    current = "opening"
    for header, end in zip(headers, starts[1:], strict=True):
        kind = "end" if header["end"] else _kind(header[0].upper())
        if current == "impression" and "LIMITATIONS" in header[0]:
            kind = "other"
        start = header.end()
        if kind in ("anatomy", "unknown"):  # "LUNGS:" and "CHF:" are part of the text
            start = header.start()
            begins_line = body[start - 1 : start] == "\n"
            if kind == "anatomy" and current == "other" and begins_line:
                current = "view"  # a template with no FINDINGS above it
        elif not (kind == "view" and current in ("findings", "impression")):
            current = kind
        texts.setdefault(current, []).extend(body[start:end].split())
    return {kind: " ".join(words) for kind, words in texts.items()}


@functools.lru_cache(maxsize=4096)
def _kind(title: str) -> str:
    words = re.findall(r"[A-Z]+", title)

    def names(section: str) -> bool:  # misspelt too: FINDNGS, IMPRESION
        return len(words) <= 3 and bool(difflib.get_close_matches(section, words, cutoff=0.8))

    if names("IMPRESSION") or names("CONCLUSION") or words == ["OPINION"]:
        return "impression"
    if names("FINDINGS") and "CLINICAL" not in words:
        return "findings"
    if _OTHER.search(title):
        return "other"
    if _VIEW.search(title):
        return "view"
    if _EXAM.search(title):
        return "other"
    return "anatomy" if _ANATOMY.search(title) else "unknown"
