"""Renders a page, and describes its studies as plain JSON, alike for all three pages.

A page is one HTML file with its styles, script and data inside, which asks no host for anything.
"""

import base64
import io
import itertools
import json
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import jinja2
import numpy as np
from jaxtyping import UInt8
from PIL import Image

from cxr_jax import __version__
from cxr_jax.decoding.writers.phrases import phrase, rank
from cxr_jax.decoding.writers.writer import Prediction
from cxr_jax.evaluation.controls import format_p
from cxr_jax.findings.labeler import Status, mentions
from cxr_jax.findings.names import FURTHER, GROUPS, NO_FINDING
from cxr_jax.findings.terms import PNEUMOTHORAX, clinical_name, is_acute, known_as, term
from cxr_jax.reporting import figures
from cxr_jax.reporting.report import NOTICE, UNSUPPORTED, Report, readable, unsupported_spans

Record = dict[str, Any]

# CheXpert's observations are left out, since by their rules "stable heart" is a finding.
_KNOWN = (*GROUPS, *FURTHER)
_BREAK = re.compile(r"(?:\n\n|^|(?<=\. ))(findings|impression|limitations):\s*|\n\n", re.I | re.M)
_LARGEST_GRID = 16  # which bounds a page's size, whatever size the encoder works at
_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.PackageLoader("cxr_jax.reporting"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_ENVIRONMENT.filters |= {"p_value": format_p, "thousands": "{:,}".format}
_ENVIRONMENT.policies["json.dumps_kwargs"] = {"separators": (",", ":")}


def render(
    template: str, names: Sequence[str], notice: str, data: Mapping[str, Any], **context: Any
) -> str:
    """Returns a page's HTML. `data` goes to the script, and `context` to the template."""
    known = (*_KNOWN, *names)
    palettes = {"evidence": figures.EVIDENCE, "attention": figures.ATTENTION}
    common = {
        "names": sorted((name for name in names if name != NO_FINDING), key=rank),
        "titles": {name: _title(name, tuple(names)) for name in known},
        "urgency": {name: is_acute(name) + (known_as(name) == PNEUMOTHORAX) for name in known},
        "notice": notice,
        "unsupported": UNSUPPORTED,
        "palettes": {kind: _base64(figures.palette(x).tobytes()) for kind, x in palettes.items()},
    }
    return _ENVIRONMENT.get_template(template).render(
        data={**common, **data},
        notice=NOTICE,
        model_notice=notice.removeprefix(NOTICE).strip(". "),
        version=__version__,
        **context,
    )


def _title(name: str, names: tuple[str, ...]) -> str:
    """Names a finding. Where masses are a finding of their own, a nodule's name leaves them out."""
    is_narrowed = phrase(name, names) != phrase(name) and phrase(name).narrow
    return term(name).capitalize() if is_narrowed else clinical_name(name)


def pictures_script(key: str, pictures: Record) -> str:
    """Returns a study's pictures as a script, since a page on disk may run one but not fetch."""
    return f"receivePictures({json.dumps(key)},{json.dumps(pictures)});\n"


def study_record(id_: str, report: Report, names: Sequence[str], files: Sequence[str]) -> Record:
    """Returns all that a page shows of a report but its pictures."""
    cautions, text = ([], "") if report.status == "withheld" else report.split()
    shown = generated_passage(readable(text), names, report.findings, report.indeterminate)
    shown["unsupported"] = unsupported_spans(text, report.unsupported)
    return decisions(report) | {
        "id": id_,
        "files": list(files),
        "status": report.status,
        "cautions": [*cautions, *report.warnings],
        "reports": [shown | {"from_decoder": report.from_decoder}],
        "probabilities": rounded(report.probabilities),
        "located": list(report.located),
    }


def decisions(prediction: Prediction) -> Record:
    """Returns what the model decided of a study, apart from the wording."""
    lists = ("findings", "indeterminate", "not_assessed")
    return {name: list(getattr(prediction, name)) for name in lists} | {
        "thresholds": rounded(prediction.thresholds),
        "acute": prediction.acute,
        "acute_probability": prediction.acute_probability,
    }


def rounded(values: Mapping[str, float]) -> dict[str, float]:
    return {name: round(value, 4) for name, value in values.items()}


def passage(text: str, names: Sequence[str]) -> Record:
    """Returns the text with its `sections`, the impression first, and its `mentions`.

    A section is [start, end, title]. A mention is [start, end, findings, status], where the finding
    that the words name comes first. It has other findings than `names` only if it has none of them.
    """
    found, phrases = mentions(text, tuple(dict.fromkeys((*names, *_KNOWN)))), []
    for (start, end, status), group in itertools.groupby(
        found, lambda mention: (mention.start, mention.end, mention.status)
    ):
        findings = [mention.finding for mention in group]
        findings = [name for name in findings if name in names] or findings
        findings = list(dict.fromkeys(_named(text[start:end], findings) + findings))
        phrases.append([start, end, findings, status.name.lower()])
    breaks = list(_BREAK.finditer(text))
    starts, ends = [0, *(x.end() for x in breaks)], [*(x.start() for x in breaks), len(text)]
    titles = ["", *((x[1] or "").capitalize() for x in breaks)]
    sections = [[a, b, title] for a, b, title in zip(starts, ends, titles, strict=True) if a < b]
    sections.sort(key=lambda section: section[2] != "Impression")
    return {"text": text, "sections": sections, "mentions": phrases}


def generated_passage(
    text: str, names: Sequence[str], findings: Collection[str], indeterminate: Collection[str] = ()
) -> Record:
    """Returns a model's passage, with the `states` of the findings that it speaks of.

    `findings` decides what is stated, and the labeler only tells how firmly. A finding is
    `included` if it is stated only by another's name, as a nodule is by "mass".
    """
    shown = passage(text, names)
    absent = Status.ABSENT.name.lower()
    denials = [name for _, _, of, status in shown["mentions"] if status == absent for name in of]
    states = dict.fromkeys(denials, "denied") | dict.fromkeys(indeterminate, "indeterminate")
    for name in findings:
        claims = [each for each in shown["mentions"] if name in each[2] and each[3] != absent]
        own = [status for a, b, of, status in claims if name in _named(text[a:b], of)]
        # The first claim decides, since an impression may hedge a whole list with one word.
        firm = "suspected" if own[:1] == ["uncertain"] else "stated"
        is_included = claims and not own and all(each[2][0] in findings for each in claims)
        states[name] = "included" if is_included else firm
    return shown | {"states": {name: states[name] for name in names if name in states}}


def _named(words: str, findings: list[str]) -> list[str]:
    """Returns those of a phrase's findings that it calls by name, or else all of them."""
    return [name for name in findings if term(name).split()[-1] in words.lower()] or findings


def pictures_record(report: Report) -> Record:
    """Returns the films and their maps. A preview shows what the encoder's square does."""
    return {
        "views": [data_address(preview, quality=90) for preview in report.previews],
        "evidence": evidence_record(report.evidence),
        "attention": attention_record(report.attention, report.words),
    }


def evidence_record(evidence: figures.Evidence) -> Record:
    return {name: _heat(figures.heat_levels(maps)) for name, maps in evidence.items()}


def attention_record(maps: figures.Attention | None, words: Sequence[str]) -> Record | None:
    """Returns a map for each word, and the words, each with the space that stands before it."""
    if maps is None or not words:
        return None
    text = readable(" ".join(words))
    ends = [len(readable(" ".join(words[:count]))) for count in range(len(words) + 1)]
    spelt = [text[start:end] for start, end in itertools.pairwise(ends)]
    return _heat(figures.heat_levels(maps)) | {"words": spelt}


def data_address(film: UInt8[np.ndarray, "_ _"], quality: int = 75, side: int = 1024) -> str:
    """Returns a film as an image that a page can hold, of at most `side` pixels each way."""
    image, file = Image.fromarray(film), io.BytesIO()
    image.thumbnail((side, side))
    image.save(file, "WEBP", quality=quality, method=1)
    return f"data:image/webp;base64,{_base64(file.getvalue())}"


def _heat(levels: figures.Levels) -> Record:
    for axis in (-2, -1):
        cells = levels.shape[axis]
        starts = np.linspace(0, cells, min(cells, _LARGEST_GRID), endpoint=False).round()
        levels = np.maximum.reduceat(levels, starts.astype(int), axis)  # a peak survives
    return {"shape": list(levels.shape[-3:]), "levels": _base64(levels.tobytes())}


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()
