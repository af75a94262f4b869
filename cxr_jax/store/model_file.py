"""Writes and reads model.safetensors: the variables, classifier and locator, with checksums."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax.traverse_util import unflatten_dict
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from cxr_jax.base.messages import InputError
from cxr_jax.base.storage import atomic, fingerprint
from cxr_jax.encoders.weights import tensors_sha256
from cxr_jax.experiment import Experiment
from cxr_jax.models.backbone import without_published
from cxr_jax.models.classifier.attention import Attention
from cxr_jax.models.classifier.classifier import Calibration, Classifier
from cxr_jax.models.classifier.clearing import Clearing
from cxr_jax.models.classifier.locator import Locator
from cxr_jax.models.classifier.views import ViewTests
from cxr_jax.models.weights import Weights
from cxr_jax.store.formats.classifier import old_classifier


def write_model(path: Path, weights: Weights, experiment: Experiment) -> None:
    tensors = {name: np.array(x, order="C") for name, x in _flat(weights).items()}
    # One entry, since safetensors orders several at random, and equal models should be equal files.
    checksums = {"checksums": f"{tensors_sha256(tensors.items())} {_words(experiment)}"}
    with atomic(path) as partial:
        partial.write_bytes(save(tensors, checksums))


def read_model(path: Path, experiment: Experiment, decoder: bool = True) -> Weights:
    """Reads a model, and checks that it fits the experiment. The decoder can be left out."""
    weights = read_weights(path, experiment)
    model = experiment.model if decoder else experiment.backbone
    key = jax.eval_shape(jax.random.key, 0)  # a real one would have to be compiled
    expected = jax.eval_shape(model.fresh_variables, key)
    shapes = {name: like.shape for name, like in _flat(Weights(expected)).items()}
    found = {name: x.shape for name, x in _flat(weights).items()}
    if experiment.has_classifier:
        heads, blank = found.get("classifier/baseline", (0,))[0], experiment.backbone.blank_study
        cells = jax.eval_shape(lambda variables: experiment.cells(variables, blank()), expected)
        shapes["classifier/baseline"] = heads, cells.shape[2], len(experiment.finding_names)
    for name, shape in shapes.items():
        if found.get(name) != shape:
            raise InputError(
                f"{path}: does not fit config.json and vocabulary.json beside it "
                f"({name} has shape {found.get(name, ())}, not {shape})"
            )
    if decoder:
        return weights
    used = {
        kind: {name: weights.variables[kind][name] for name in x} for kind, x in expected.items()
    }
    return weights._replace(variables=used)


def read_weights(path: Path, experiment: Experiment) -> Weights:
    if not path.exists():
        raise InputError(f"{path}: no such file. Repeat the training command to finish the run.")
    try:
        with safe_open(path, framework="numpy") as file:
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            numbers, _, words = (file.metadata() or {}).get("checksums", "").partition(" ")
    except SafetensorError as error:
        raise InputError(f"{path}: not a whole safetensors file ({error})") from error
    # Format 1 has no checksums, but no trained matrix is all zeros.
    matrices = (x for name, x in tensors.items() if name.startswith("params") and x.ndim > 1)
    if numbers != tensors_sha256(tensors.items()) if numbers else not all(map(np.any, matrices)):
        raise InputError(f"{path}: damaged, since its numbers are not those that were saved")
    if words and words != _words(experiment):
        raise InputError(f"{path}: was trained with another vocabulary.json or wording.json")
    try:
        weights = _nested(tensors, experiment.finding_names)
    except (LookupError, TypeError, ValueError) as error:
        raise InputError(f"{path}: its classifier is damaged ({error!r:.200})") from error
    return weights._replace(variables=experiment.backbone.with_published(weights.variables))


def _flat(weights: Weights) -> dict[str, np.ndarray]:
    variables = without_published(weights.variables)
    tree = {**variables, "classifier": weights.classifier, "locator": weights.locator}
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="/"): x for path, x in leaves}


def _nested(tensors: Mapping[str, np.ndarray], names: Sequence[str]) -> Weights:
    tree = {"params": {}, "constants": {}} | unflatten_dict(dict(tensors), sep="/")
    classifier, locator = tree.pop("classifier", None), tree.pop("locator", None)
    if old := tree["constants"].pop("classifier", None):
        classifier = old_classifier(old, names)
    elif classifier:
        tests, calibration = classifier.pop("view_tests"), classifier.pop("calibration")
        calibration.pop("rule_out", None)  # format 3 had these limits, and no `clearing`
        clearing = classifier.pop("clearing", None)
        parts: dict[str, Any] = {
            "view_tests": ViewTests(**tests),
            "calibration": Calibration(**calibration),
            "clearing": Clearing(**clearing) if clearing else Clearing.without_limits(names),
        }
        if attention := classifier.pop("attention", None):
            parts["attention"] = Attention(**attention)
        classifier = Classifier(**classifier, **parts)
    return Weights(tree, classifier, locator and Locator(**locator))


def _words(experiment: Experiment) -> str:
    return fingerprint(experiment.vocabulary.words, experiment.wording)
