"""Computes the scores that are asked for by name: METEOR, and RadEval's model-based ones."""

import contextlib
import functools
import importlib.abc
import importlib.util
import shutil
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib.machinery import ModuleSpec
from typing import Any

import numpy as np
from jaxtyping import Float

from cxr_jax.base.messages import InputError, suggestion
from cxr_jax.evaluation.custom_scores import CustomScore, custom_scores

# RadEval's others repeat a score of ours (`bleu`, `f1chexbert`), or are for CT or mammography.
NAMES = {
    "meteor": "METEOR",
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
# METEOR 1.5's parameters for English.
_ALPHA, _BETA, _GAMMA, _DELTA = 0.85, 0.2, 0.6, 0.75
_STAGE_WEIGHTS = np.array([1.0, 0.6, 0.8, 0.6])  # exact, stem, synonym, paraphrase
# Its counts for a study. Each pair is the candidate's, then the reference's.
_LENGTHS, _FUNCTION_WORDS, _MATCHES = slice(0, 2), slice(2, 4), slice(4, 20)
_CHUNKS, _MATCHED = 20, slice(21, 23)


def chosen_scores(names: Iterable[str]) -> list[CustomScore]:
    """Returns the named scores and then every plugin's, or refuses one that cannot run here."""
    plugged = {score.name: score for score in custom_scores()}
    wanted, known = [name for name in dict.fromkeys(names) if name not in plugged], NAMES | plugged
    for name in (name for name in wanted if name not in NAMES):
        hint = " CheXbert F1 comes with --labeler=chexbert." if "chexbert" in name.lower() else ""
        hint = hint or suggestion(name, known)
        raise InputError(f"unknown score {name!r}; choose from {', '.join(known)}.{hint}")
    return [*map(_load, wanted), *plugged.values()]


def _load(name: str) -> CustomScore:
    """Loads a score's model, which is downloaded the first time."""
    make = functools.partial(CustomScore, name=name, label=NAMES[name])
    if name == "meteor":
        _meteor_program()
        return make(function=_meteor_counts, pool=_meteor, on_tokens=True)
    _evaluator(own := name.removeprefix("negated_"))
    score = functools.partial(_per_study, own)
    if own != "radcliq":
        return make(function=score)
    return make(
        function=lambda ours, theirs: score(ours, theirs) | {"studies": np.ones(len(ours))},
        pool=_inverse if name == own else lambda sums: -sums["radcliq_v1"] / sums["studies"],
    )


@functools.cache
def _meteor_program() -> Any:
    """Starts pycocoevalcap's copy of the standard Java program once, since that takes seconds."""
    try:
        from pycocoevalcap.meteor.meteor import Meteor
    except ImportError as error:
        raise InputError("METEOR needs the meteor extra: pip install 'cxr-jax[meteor]'") from error
    if not shutil.which("java"):
        raise InputError("METEOR needs Java, and there is no `java` on the PATH. Install it.")
    return Meteor()


def _meteor_counts(
    candidates: Sequence[Any], references: Sequence[Any]
) -> Float[np.ndarray, "studies 23"]:
    """Returns the program's counts for each study's tokens, which, unlike its score, add up."""
    program = _meteor_program()
    try:
        answers = [
            program._stat(" ".join(ours), [" ".join(x).replace("|||", "") for x in theirs]).split()
            for ours, theirs in zip(candidates, references, strict=True)
        ]
        rows = np.array(answers, float).reshape(len(answers), 23)
    except (BrokenPipeError, ValueError) as error:
        _meteor_program.cache_clear()
        cause = " ".join(program.meteor_p.communicate()[1].decode().split())[:300]
        raise InputError(f"METEOR's Java program failed: {cause}") from error
    # A text that matches its reference whole, in one piece, is not fragmented.
    rows[(rows[:, _MATCHED] == rows[:, _LENGTHS]).all(1) & (rows[:, _CHUNKS] == 1), _CHUNKS] = 0
    return rows


def _meteor(sums: Float[np.ndarray, " 23"]) -> float:
    """Returns the corpus score from the sums of those counts."""
    if not sums[_MATCHED].all():
        return 0.0
    content, function = np.reshape(_STAGE_WEIGHTS @ sums[_MATCHES].reshape(4, 4), (2, 2))
    lengths = _DELTA * sums[_LENGTHS] + (1 - 2 * _DELTA) * sums[_FUNCTION_WORDS]
    precision, recall = (_DELTA * content + (1 - _DELTA) * function) / lengths
    mean = precision * recall / (_ALPHA * precision + (1 - _ALPHA) * recall)
    fragmentation = max(sums[_CHUNKS], 0) / sums[_MATCHED].mean()
    return float(mean * (1 - _GAMMA * fragmentation**_BETA))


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
