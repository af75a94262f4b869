"""The whole job, from the data to the run's page. Run again, it resumes."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from cxr_jax.base import cpu, devices
from cxr_jax.commands.shared import ANY_KEY, AddFlag, scoring_flags, with_labeler
from cxr_jax.config import load_config
from cxr_jax.evaluation.named_scores import check_scores
from cxr_jax.findings.labelers import get_labeler
from cxr_jax.models.decoders import get_system
from cxr_jax.store.folder import RunFolder
from cxr_jax.training.fine_tuning import inherit

OVERRIDES = ANY_KEY


def flags(add: AddFlag) -> None:
    add("--config", required=True, metavar="FILE[:SYSTEM]", help="a file, or a shipped name")
    add("--workdir", type=Path, metavar="RUN", help="default: runs/CONFIG[-SYSTEM]")
    add("--profile", action="store_true", help="write an XLA trace to RUN/profile")
    scoring_flags(add)


def run(
    config: str,
    workdir: Path | None,
    profile: bool = False,
    overrides: Mapping[str, str] | None = None,
    labeler: str | None = None,
    scores: Sequence[str] = (),
) -> None:
    cpu.tune()
    devices.join_hosts()
    settings, name = load_config(config)
    folder = RunFolder(workdir or Path("runs", name))
    settings = inherit(settings, with_labeler(overrides, labeler), folder)
    folder.check_resumable(settings)  # before the lock, which is a file too
    cpu.use_one_device(get_system(settings.system).decoder.ONE_CPU_DEVICE)
    get_labeler(settings.data.labeler)
    check_scores(scores)

    # Imported only now, so that a mistyped setting is refused without waiting for TensorFlow.
    from cxr_jax.reporting.assessment import assess
    from cxr_jax.reporting.results import publish
    from cxr_jax.training.fitting import fit

    with folder.locked():
        system, corpus, extras = fit(settings, folder, profile)
        assessment = assess(system, corpus, extras)
        if devices.is_writer():
            publish(system.experiment, folder, assessment, folder.path, tuple(scores))
