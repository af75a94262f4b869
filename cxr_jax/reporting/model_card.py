"""Writes an export's README.md: the model's data, its scores and its limits."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cxr_jax import __version__
from cxr_jax.base.messages import InputError
from cxr_jax.evaluation.controls import CONTROLS
from cxr_jax.evaluation.measures import Measure, escape_markdown, markdown_table, measure
from cxr_jax.models.classifier.classifier import cleared_views
from cxr_jax.reporting.scoring import classifier_facts
from cxr_jax.reporting.summary import Style, clearing_rows, sources_of, styles_of
from cxr_jax.store.export import CARD
from cxr_jax.store.folder import RunFolder
from cxr_jax.system import System

_SCORES = [
    *map(measure, ("bleu_4", "rouge_l", "cider", "finding_f1")),
    Measure("mean_auc", "Mean AUC"),
]
_SEEN = """\
- `seen.json` holds salted hashes of the pictures that it learnt from, and of the patients of public
  datasets. Whoever has a picture can test whether it is among them. Nothing here can be tested
  against a private patient's id.
"""
_LIMITS = f"""\
- It misses findings and invents them. Silence on a finding is no evidence against it, and a cleared
  study can have an acute one.
- Its scores may be far lower at another hospital. Check it on your own films with
  `cxr-jax evaluate --workdir=THIS --data=SOURCE --output=DIR`.
- It may tell a finding by what comes with it, such as a pneumothorax by its drain, and so miss
  the untreated cases.
- Unless it is given a prior study as context, it knows nothing of change over time.
- If it has a decoder, `vocabulary.json` and `wording.json` hold words and common sentences of the
  training reports. Of a user's own reports, only what three patients share is kept.
{_SEEN}\
- `program.jaxexport`, if there is one, ages with JAX, which promises to load it for six months
  only. Exporting again renews it, and the other files do not depend on it.
"""


def model_card(system: System, run: RunFolder, own: Mapping[str, str] | None = None) -> str:
    """Returns the card, in Markdown. `own` adds or replaces sections, by their titles."""
    experiment = system.experiment
    if (run.path / CARD).exists() and not run.has_begun:  # an export of an export
        card = (run.path / CARD).read_text(encoding="utf-8")
        return re.sub(r"- `seen.json` .*\n(  .*\n)*", _SEEN, card)  # format 3's held more
    config, dataset, file = experiment.config, experiment.dataset, run.path / "metrics.json"
    metrics = run.metrics()
    try:
        scores, unassessed = _scores(metrics), _not_assessed(system)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise InputError(f"{file}: damaged ({error!r})") from error
    sizes = [f"{len(part):,} {name}" for name, part in run.split().items()] if run.has_begun else []
    weights = (
        "local" if Path(p.weights).is_absolute() else p.weights for p in experiment.encoder.parts
    )
    further = [
        f"{x['dataset']} ({x['trained_on']:,} studies)" for x in metrics.get("extra", {}).values()
    ]
    facts = {
        "Data": dataset.name
        + " (synthetic: drawn phantoms, and no real X-ray)" * dataset.synthetic,
        "Studies": ", ".join(sizes) or "Not recorded",
        "Further labels": ", ".join(further) or ("Not recorded" if config.data.extra else "None"),
        "Text": f"section {config.data.section}, protocol {config.data.protocol}",
        "Started from": "Another model, whose data's terms apply too"
        if config.train.init_from
        else "Nothing",
        "Encoder": f"{config.encoder.name} ({', '.join(weights)}), which is not included",
        "Plugins needed": ", ".join(sorted(set(experiment.plugins.values()))) or "None",
    }
    if language_model := experiment.language_model:
        name = "local" if Path(language_model.source).is_absolute() else language_model.source
        facts["Language model"] = f"{name}, which is not included, and has its own licence"
        facts["Context"] = ", ".join(experiment.context) or "None"
    sections = {
        "Data": "\n".join(f"- {name}: {escape_markdown(fact)}" for name, fact in facts.items()),
        "Scores": scores,
        "Not assessed": unassessed,
        "Licence": f"The training data's terms may bind the model: {dataset.licence}. The "
        "encoder's weights have their own. The code of cxr-jax is under Apache-2.0.",
        "Limits": _LIMITS,
    }
    return "\n\n".join(
        [
            "---\nlibrary_name: cxr-jax\npipeline_tag: image-to-text\nlicense: other\n---",
            f"# {escape_markdown(config.system)} on {dataset.name}",
            f"Writes chest X-ray reports. Exported by cxr-jax {__version__}; open it with "
            "`cxr_jax.load`.\n\n**Research software, not a medical device. Not for clinical use.**",
            *(f"## {title}\n\n{text}" for title, text in (sections | dict(own or {})).items()),
        ]
    )


def _scores(metrics: Mapping[str, Any]) -> str:
    if not metrics:
        return "No scores came with this model."
    parts = []
    for style in styles_of(metrics):
        title = f"{style.title} style, on" if style.title else "On"
        signature = style.signature or metrics["signature"]["text"]
        parts.append(
            score_table(f"{title} {style.scores['studies']:,} test studies", style, signature)
        )
    for source in sources_of(metrics):  # by its kind, since its name is that of a user's folder
        title = f"On {source.scores['studies']:,} held-out studies of a further source"
        parts.append(score_table(title, source, f"dataset:{source.scores['dataset']}"))
    return "\n\n".join(parts)


def score_table(title: str, style: Style, signature: str) -> str:
    """Returns a style's scores beside its controls', its verdict and what it cleared."""
    rows = {"The model": style.scores}
    rows |= {f"Control: {CONTROLS[name].lower()}": x for name, x in style.controls.items()}
    columns = [each for each in _SCORES if style.scores.get(each.key) is not None]
    table = [
        ["", *(each.label for each in columns)],
        *([name, *(each.format(x.get(each.key)) for each in columns)] for name, x in rows.items()),
    ]
    blocks = [f"{title} (`{signature}`):", markdown_table(table), style.verdict]
    if cleared := clearing_rows(style.clearing):
        blocks.append(markdown_table(cleared))
    return "\n\n".join(blocks)


def _not_assessed(system: System) -> str:
    names, findings = system.experiment.finding_names, classifier_facts(system).get("classifier")
    if not (findings and system.weights.classifier and system.experiment.is_careful):
        return (
            f"Only these findings were scored: {escape_markdown(', '.join(names))}. Its text may "
            "assert or deny others, such as a pneumothorax, and give sides and sizes, with nothing "
            "to show for it."
        )
    lines = []
    for view in findings[names[0]]["by_view"]:
        assessed = [name for name in names if findings[name]["by_view"][view]["assessed"]]
        lines.append(
            f"- On {view} views it assesses: {escape_markdown(', '.join(assessed)) or 'none'}."
        )
    rest = "Nothing else is assessed, a pneumothorax included unless it is named here."
    return "\n".join([*lines, "", rest, cleared_views(system.weights.classifier)])
