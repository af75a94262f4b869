"""Joins and splits the text of `data.section=both`: "Findings: ... Impression: ..."."""

import re

HEADINGS = ("findings", "impression")

_MARKED = re.compile(r"\s*findings ?:", re.I), re.compile(r"\bimpression ?:", re.I)
# As tokens, under a protocol that drops the colon.
_BARE = re.compile(r"\s*findings(?!\S)"), re.compile(r"(?:^|(?<=\. ))impression(?!\S)")


def with_headings(findings: str, impression: str) -> str:
    """Returns both sections under their headings. An empty section has none."""
    findings, impression = _ended(findings, impression)
    if not any(map(str.isalpha, findings + impression)):  # a heading is not to pass for text
        return f"{findings} {impression}".strip()
    sections = zip(HEADINGS, (findings, impression), strict=True)
    return " ".join(f"{name.capitalize()}: {text}" for name, text in sections if text)


def is_headed(text: str) -> bool:
    """Returns whether the text is as `with_headings` writes it."""
    return text.startswith(("Findings: ", "Impression: "))


def split_headed(text: str, bare: bool = False) -> tuple[str, str]:
    """Returns the findings and the impression. Text under no heading is findings.

    With `bare`, a heading may lack its colon, as a decoder of the r2gen protocol writes it.
    """
    is_marked = not bare or _MARKED[0].match(text) or _MARKED[1].search(text)
    first, second = _MARKED if is_marked else _BARE
    findings, *impression = second.split(text, maxsplit=1)
    if heading := first.match(findings):
        findings = findings[heading.end() :]
    return findings.strip(), "".join(impression).strip()


def without_headings(text: str, bare: bool = False) -> str:
    """Returns both sections as one text with no headings."""
    return " ".join(_ended(*split_headed(text, bare))).strip()


def _ended(findings: str, impression: str) -> tuple[str, str]:
    """Ends the findings with a full stop, so that they do not run on into the impression."""
    findings, impression = findings.strip(), impression.strip()
    runs_on = findings and impression and not findings.endswith((".", "!", "?"))
    return findings + "." * bool(runs_on), impression
