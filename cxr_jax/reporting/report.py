"""Holds a study's report, and shows it as text or as a picture, with the notice that it needs."""

import base64
import dataclasses
import html
import io
import itertools
import json
import textwrap
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import UInt8
from PIL import Image

from cxr_jax.base.storage import atomic
from cxr_jax.data.read_study import CHILD, LATERAL_ALONE, TWO_FRONTALS, Status
from cxr_jax.data.xray.pixels import Pixels
from cxr_jax.decoding.writers.writer import Prediction
from cxr_jax.findings.sentences import split_sentences
from cxr_jax.findings.terms import clinical_name
from cxr_jax.reporting.figures import ATTENTION, EVIDENCE, Attention, Evidence, Sheet, heat_levels
from cxr_jax.text.protocols import PROTOCOLS

NOTICE = "Research output, not for clinical use"
PHANTOM_NOTICE = "This model has seen only synthetic phantoms, and says nothing of a real chest"
BLIND_NOTICE = (
    "In its test, this model was not shown to state findings better than controls that see no image"
)
UNPROVEN_NOTICE = (
    "This model has not been shown to state findings better than controls that see no image"
)
MARK = "[?]"  # in ASCII, which every terminal and DICOM viewer shows
UNSUPPORTED = (
    "The classifier does not support this sentence: it disagrees, cannot tell, or does not judge "
    "all that the sentence says."
)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Report(Prediction):
    """A prediction, with the images that it is of. Research output, not for clinical use."""

    images: tuple[Pixels, ...]  # as the encoder saw them, to lay the maps over
    previews: tuple[UInt8[np.ndarray, "_ _"], ...] = ()  # the same in their own shape, if asked for
    files: tuple[str, ...] = ()  # their names
    attention: Attention | None = None  # where the decoder looked, if it wrote the text
    # For each assessed finding, what speaks for it; empty if the system has no such maps.
    evidence: Evidence = dataclasses.field(default_factory=dict)
    located: tuple[str, ...] = ()  # those whose map beat the blind mean box on held-out boxes
    status: Status = "ok"
    warnings: tuple[str, ...] = ()  # about this study's files
    notice: str = NOTICE  # to show with the text

    def split(self) -> tuple[list[str], str]:
        """Returns the cautions that open the text, such as that it is a child's, and the rest."""
        lines, known = self.text.split("\n"), {LATERAL_ALONE, TWO_FRONTALS, CHILD}
        cautions = list(itertools.takewhile(known.__contains__, lines))
        return cautions, "\n".join(lines[len(cautions) :])

    def to_dict(self) -> dict[str, Any]:
        """Returns every field but the images and maps, in types that `json.dumps` takes."""
        arrays = "images", "previews", "attention", "evidence"
        fields = {name: value for name, value in vars(self).items() if name not in arrays}
        return dict(json.loads(json.dumps(fields, default=float)))

    def __repr__(self) -> str:
        text = textwrap.shorten(self.sections.get("impression", self.text), 60, placeholder=" ...")
        acute = f"acute={self.acute!r}, " if self.acute else ""
        warnings = f", warnings={len(self.warnings)}" if self.warnings else ""
        return (
            f"Report({acute}status={self.status!r}, findings={self.findings}, "
            f"text={text!r}{warnings})"
        )

    def __str__(self) -> str:
        """Returns all that a reader must see: any caution, the answer, the text and the notice."""
        cautions, text = self.split()
        # The cause of withholding is both a warning and the text.
        cautions += [f"Warning: {w}" for w in self.warnings if w.split(": ", 1)[-1] not in text]
        text = marked(text, self.unsupported) or "(The report is empty.)"
        if self.acute and self.acute_probability is not None:
            chance = f"{self.acute_probability:.0%}"
            chance = {"0%": "under 1%", "100%": "over 99%"}.get(chance, chance)
            text = f"ACUTE: {self.acute} (chance of an acute finding: {chance})\n\n{text}"
        if self.unsupported:
            text += f"\n{MARK} {UNSUPPORTED}"
        lines = [text, *cautions] if self.status == "withheld" else [*cautions, text]
        return "\n".join([*lines, f"({self.notice}.)"])

    def _repr_png_(self) -> bytes:
        draw(self).save(file := io.BytesIO(), "PNG")
        return file.getvalue()

    def _repr_html_(self) -> str:
        """Returns the picture for a notebook, with its text again in a form that can be copied."""
        picture = base64.b64encode(self._repr_png_()).decode()
        return (
            f'<img src="data:image/png;base64,{picture}" alt="The study and its report" '
            'style="width:820px;max-width:100%"><details><summary>The report as text</summary>'
            f'<pre style="white-space:pre-wrap">{html.escape(str(self))}</pre></details>'
        )


def draw(report: Report, title: str = "") -> Image.Image:
    """Returns the report as a picture: its text, its maps, and where a decoder looked."""
    sheet = Sheet(report.images)
    stressed = (report.notice, "ACUTE:", *report.warnings, *report.split()[0])
    if title:
        sheet.line(title, bold=True)
    for paragraph in str(report).splitlines():
        for line in textwrap.wrap(paragraph, 130) or [""]:
            sheet.line(line, bold=any(each in paragraph for each in stressed))
    # Scaled to its own peak, the map of an unlikely finding would look as grave as any.
    mapped = [name for name in report.findings if name in report.located]
    if mapped:
        sheet.line("Evidence for each stated finding: a rough guide, scaled to its own peak")
        sheet.maps([(clinical_name(x), heat_levels(report.evidence[x])) for x in mapped], EVIDENCE)
    if report.attention is not None and report.words:
        sheet.line("Where the decoder looked for each word, which is not where a finding is")
        sheet.maps(list(zip(report.words, heat_levels(report.attention), strict=True)), ATTENTION)
    elif report.images and not mapped:
        sheet.maps([], EVIDENCE)
    return sheet.picture()


def save_figure(path: Path, report: Report, title: str) -> None:
    """Saves the report's picture as a PDF if the path says so, and otherwise as a PNG."""
    pdf = {"format": "PDF", "quality": 92, "title": None, "creationDate": None, "modDate": None}
    options: Any = pdf if path.suffix == ".pdf" else {"format": "PNG", "compress_level": 1}
    with atomic(path) as partial:
        draw(report, title).save(partial, dpi=(200, 200), **options)


def notice_for(synthetic: bool, caveat: str = "") -> str:
    """Returns the notice to show with a report, less its last full stop. See `blind_caveat`."""
    return ". ".join(filter(None, [NOTICE, PHANTOM_NOTICE if synthetic else "", caveat]))


def blind_caveat(beat_controls: bool | None, has_classifier: bool) -> str:
    """Returns the caveat for a model that may not read the image. `None` means it has no scores.

    A classifier assesses only the findings that it told apart on held-out images, so it has
    some evidence of its own. A decoder alone has none.
    """
    if beat_controls is None:
        return "" if has_classifier else UNPROVEN_NOTICE
    return "" if beat_controls else BLIND_NOTICE


def readable(text: str) -> str:
    """Returns the text with capitals and no space before a full stop, whatever its protocol."""
    return "\n".join(PROTOCOLS["report"].text(line.split()) for line in text.splitlines())


def unsupported_spans(text: str, unsupported: Collection[str]) -> list[tuple[int, int]]:
    """Returns the spans of these sentences in `readable(text)`, whose spaces differ."""
    places = [at for at, character in enumerate(readable(text)) if not character.isspace()]

    def count(end: int) -> int:
        return len("".join(text[:end].split()))

    return [
        (places[count(start)], places[count(start + len(sentence)) - 1] + 1)
        for start, sentence in split_sentences(text)
        if sentence in unsupported
    ]


def marked(text: str, unsupported: Collection[str]) -> str:
    """Returns the readable text, with a mark before the full stop of each of these sentences."""
    shown = readable(text)
    for _, end in reversed(unsupported_spans(text, unsupported)):
        before = shown[:end].rstrip(".")
        shown = f"{before} {MARK}{shown[len(before) :]}"
    return shown
