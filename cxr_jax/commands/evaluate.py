"""`evaluate`: scores a finished run again, and rewrites its page."""

from collections.abc import Mapping
from pathlib import Path

from cxr_jax import cpu
from cxr_jax.console import warn
from cxr_jax.experiment import Experiment, use_compilation_cache
from cxr_jax.results import Outputs, publish, stored_outputs
from cxr_jax.run_folder import RunFolder


def run(workdir: Path, overrides: Mapping[str, str] | None = None) -> None:
    cpu.tune()
    overrides, folder = overrides or {}, RunFolder(workdir)
    movable = ("data.source", "data.split_file", "encoder.weights")
    experiment = folder.experiment(overrides, allowed=("decode.", *movable))
    paths = (experiment.config[key] for key in movable)
    gone = [path for path in paths if path and Path(path).is_absolute() and not Path(path).exists()]

    # Other decoding settings get a folder of their own, so that the run's results stay whole.
    stored = folder.config().decode
    changes = [
        f"{key}={value}" for key, value in experiment.config.decode.items() if value != stored[key]
    ]
    target = workdir / "evaluations" / ",".join(changes) if changes else workdir
    with folder.locked():
        if gone and not overrides:
            warn(f"{gone[0]} is not there, so the stored reports are scored and not written anew")
            outputs = stored_outputs(folder)
        else:
            outputs = _decode_again(experiment, folder)
        publish(experiment, folder, outputs, target)


def _decode_again(experiment: Experiment, folder: RunFolder) -> Outputs:
    # Imported here because they need TensorFlow, which scoring stored reports does not.
    from cxr_jax.assessment import assess
    from cxr_jax.data.corpus import load_corpus

    use_compilation_cache()
    variables = folder.model(experiment.encoder)
    corpus = load_corpus(experiment.config.data, experiment.encoder, experiment.dtype)
    folder.check_data(experiment.encoder, corpus.records())
    return assess(experiment, corpus, variables)
