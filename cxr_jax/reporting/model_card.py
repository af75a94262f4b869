"""An export's README.md: what the model learnt from, how it scored, and what it cannot do."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cxr_jax import __version__
from cxr_jax.base.errors import InputError
from cxr_jax.evaluation.controls import CONTROLS
from cxr_jax.reporting.classifier_facts import classifier_facts
from cxr_jax.reporting.measures import Style, sources_of, styles_of
from cxr_jax.store.export import CARD
from cxr_jax.store.folder import RunFolder
from cxr_jax.system import System

_SCORES = {
    "bleu_4": "BLEU-4",
    "rouge_l": "ROUGE-L",
    "cider": "CIDEr",
    "finding_f1": "Finding F1",
    "mean_auc": "Mean AUC",
}
_LIMITS = """\
- It misses findings and invents them. Silence on a finding is no evidence against it.
- Its scores are for one source of data, and may be far lower elsewhere. Check it on your own with
  `cxr-jax evaluate --workdir=THIS --data=SOURCE --output=DIR`.
- It may tell a finding by what comes with it, such as a pneumothorax by its drain, and so miss
  the untreated cases.
- Unless it is given a prior study as context, it knows nothing of change over time.
- `vocabulary.json`, and `wording.json` if there is one, hold words and common sentences of the
  training reports. Of a user's own reports, only what three patients share is kept.
- `seen.json` holds salted hashes of the patients and pictures that it learnt from. Whoever has a
  patient's id or picture can test whether it is among them. Short ids, such as record numbers, can
  all be tried and so recovered: if they are private, delete that file before sharing this folder.
- `program.jaxexport` ages with JAX, which promises to load it for six months only. Exporting again
  renews it, and the other files do not depend on it.
"""


def model_card(system: System, run: RunFolder) -> str:
    experiment = system.experiment
    if (run.path / CARD).exists() and not run.has_begun:  # an export of an export
        return (run.path / CARD).read_text(encoding="utf-8")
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
            *(f"## {title}\n\n{text}" for title, text in sections.items()),
        ]
    )


def _scores(metrics: Mapping[str, Any]) -> str:
    if not metrics:
        return "No scores came with this model."
    parts = []
    for style in styles_of(metrics):
        title = f"{style.title} style, on" if style.title else "On"
        signature = style.signature or metrics["signature"]["text"]
        parts.append(_table(f"{title} {style.scores['studies']:,} test studies", style, signature))
    for source in sources_of(metrics):  # by its kind, since its name is that of a user's folder
        title = f"On {source.scores['studies']:,} held-out studies of a further source"
        parts.append(_table(title, source, f"dataset:{source.scores['dataset']}"))
    return "\n\n".join(parts)


def _table(title: str, style: Style, signature: str) -> str:
    rows = {"The model": style.scores}
    rows |= {f"Control: {CONTROLS[name].lower()}": x for name, x in style.controls.items()}
    keys = [key for key in _SCORES if style.scores.get(key) is not None]
    table = [
        ["", *(_SCORES[key] for key in keys)],
        ["---"] * (len(keys) + 1),
        *(
            [name, *("" if x.get(key) is None else f"{x[key]:.3f}" for key in keys)]
            for name, x in rows.items()
        ),
    ]
    lines = "\n".join(f"| {' | '.join(cells)} |" for cells in table)
    return f"{title} (`{signature}`):\n\n{lines}\n\n{style.verdict}"


def _not_assessed(system: System) -> str:
    names, findings = system.experiment.finding_names, classifier_facts(system).get("classifier")
    if not (findings and system.experiment.is_careful):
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
    return "\n".join(
        [*lines, "", "Nothing else is assessed, a pneumothorax included unless it is named here."]
    )


def escape_markdown(text: str) -> str:
    """A user's text stays text."""
    return re.sub(r"([\\`*\[\]<>|])", r"\\\1", " ".join(text.split()))
