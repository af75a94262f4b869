"""Computes the field's model-based scores through the RadEval package."""

import contextlib
import functools
import importlib.abc
import importlib.util
import sys
import warnings
from collections.abc import Iterator, Mapping
from importlib.machinery import ModuleSpec
from typing import Any

import numpy as np

from cxr_jax.base.errors import InputError
from cxr_jax.evaluation.custom_scores import CustomScore

# RadEval's others repeat a score of ours (`bleu`, `f1chexbert`), or are for CT or mammography.
LABELS = {
    "bertscore": "BERTScore",
    "radgraph": "RadGraph",
    "radcliq": "1/RadCliQ",
    "negated_radcliq": "Negated RadCliQ",
    "ratescore": "RaTEScore",
    "green": "GREEN",
    "crimson": "CRIMSON",
    "srrbert": "SRR-BERT",
    "temporal": "Temporal",
    "radeval_bertscore": "RadEval BERTScore",
    "radgraph_radcliq": "RadGraph as in RadCliQ",
    "rouge": "ROUGE",
}


def load(name: str) -> CustomScore:
    """Loads the score's model, which is downloaded the first time."""
    own = name.removeprefix("negated_")
    _evaluator(own)
    score = functools.partial(_per_study, own)
    if own != "radcliq":
        return CustomScore(name=name, label=LABELS[name], function=score)
    return CustomScore(
        name=name,
        label=LABELS[name],
        function=lambda ours, theirs: score(ours, theirs) | {"studies": np.ones(len(ours))},
        pool=_inverse if name == own else lambda sums: -sums["radcliq_v1"] / sums["studies"],
    )


def _inverse(sums: Mapping[str, float]) -> dict[str, float]:
    """Returns one over RadCliQ's mean error, as RadEval and ReXrank quote it."""
    if sums["radcliq_v1"] <= 0:
        raise InputError(
            "RadCliQ's mean error is 0 or below for some of these reports, where its inverse "
            "changes sign and means nothing; ask for negated_radcliq instead"
        )
    return {"v1": sums["studies"] / sums["radcliq_v1"]}


@functools.cache
def _evaluator(name: str) -> Any:
    if not importlib.util.find_spec("radeval"):
        raise InputError(f"{name} needs the radeval extra: pip install 'cxr-jax[radeval]'")
    with _running(f"load {name} or its model"):
        from radeval import RadEval

        sys.meta_path.insert(0, _FormerName())
        return RadEval(metrics=[name], per_sample=True, show_progress=False)


def _per_study(name: str, predictions: list[str], references: list[str]) -> dict[str, np.ndarray]:
    pairs = list(zip(predictions, references, strict=True))
    # RadCliQ weighs words by their rarity among the references of one call, so it needs them all.
    scored = pairs if name == "radcliq" else list(dict.fromkeys(pairs))
    places = {pair: place for place, pair in enumerate(scored)}
    with _running(f"compute {name}"):
        values = _evaluator(name)(hyps=[p[0] for p in scored], refs=[p[1] for p in scored])
    rows = [places[pair] for pair in pairs]
    # SRR-BERT's values keep the name of RadEval's weighted means, which they do not add up to.
    return {key.replace("weighted", "sample"): np.array(x)[rows] for key, x in values.items()}


@contextlib.contextmanager
def _running(task: str) -> Iterator[None]:
    """Keeps RadEval from printing to stdout or silencing warnings, and explains its errors."""
    try:
        with warnings.catch_warnings(), contextlib.redirect_stdout(sys.stderr):
            yield
    except Exception as error:  # each score's libraries raise their own
        cause = " ".join(f"{type(error).__name__}: {error}".split())[:300]
        raise InputError(f"RadEval could not {task} ({cause})") from error


class _FormerName(importlib.abc.Loader):
    """Answers imports of `RadEval`, the name by which radeval 2.2.1's RadGraph imports itself."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name.partition(".")[0] != "RadEval":
            return None
        real = importlib.import_module(name.replace("RadEval", "radeval", 1))
        return ModuleSpec(name, self, loader_state=real)

    def exec_module(self, module: Any) -> None:
        sys.modules[module.__name__] = module.__spec__.loader_state
