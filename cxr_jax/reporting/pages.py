"""Renders a page: one HTML file with its styles, script and data inside, which asks no host."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import jinja2

from cxr_jax import __version__
from cxr_jax.decoding.writers.phrases import phrase, rank
from cxr_jax.evaluation.verdict import format_p
from cxr_jax.findings.names import NO_FINDING
from cxr_jax.findings.terms import clinical_name, known_as, term
from cxr_jax.findings.urgency import PNEUMOTHORAX, is_acute
from cxr_jax.reporting import heat
from cxr_jax.reporting.passages import KNOWN_FINDINGS
from cxr_jax.reporting.records import Record, to_base64
from cxr_jax.reporting.report import NOTICE, UNSUPPORTED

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
    known = (*KNOWN_FINDINGS, *names)
    palettes = {"evidence": heat.EVIDENCE, "attention": heat.ATTENTION}
    common = {
        "names": sorted((name for name in names if name != NO_FINDING), key=rank),
        "titles": {name: _title(name, tuple(names)) for name in known},
        "urgency": {name: is_acute(name) + (known_as(name) == PNEUMOTHORAX) for name in known},
        "notice": notice,
        "unsupported": UNSUPPORTED,
        "palettes": {kind: to_base64(colours.tobytes()) for kind, colours in palettes.items()},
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
