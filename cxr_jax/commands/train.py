"""`train`: the whole job, from the data to the run's page. Run again, it resumes."""

from collections.abc import Mapping
from pathlib import Path

from ml_collections import ConfigDict

from cxr_jax import cpu, parallel
from cxr_jax.assessment import assess
from cxr_jax.config import load_config, override
from cxr_jax.data.corpus import Corpus, load_corpus
from cxr_jax.experiment import Experiment, use_compilation_cache
from cxr_jax.models.captioner import Variables
from cxr_jax.models.encoder import Encoder
from cxr_jax.results import publish
from cxr_jax.run_folder import RunFolder
from cxr_jax.storage import write_json
from cxr_jax.training.loop import Trainer
from cxr_jax.training.profile import write_trace


def run(
    config: str, workdir: Path | None, profile: bool, overrides: Mapping[str, str] | None = None
) -> None:
    cpu.tune()
    parallel.join_hosts()
    settings, name = load_config(config)
    folder = RunFolder(workdir or Path("runs", name))
    settings = override(settings, overrides or {})
    with folder.locked():
        experiment, corpus, variables = fit(settings, folder, profile)
        outputs = assess(experiment, corpus, variables)
        if parallel.is_writer():
            publish(experiment, folder, outputs, folder.path)


def fit(
    config: ConfigDict, folder: RunFolder, profile: bool = False
) -> tuple[Experiment, Corpus, Variables]:
    """Everything short of the test studies, which tuning must not see."""
    use_compilation_cache()
    folder.check_config(config)
    encoder, resuming = Encoder(**config.encoder), folder.exists
    corpus = load_corpus(config.data, encoder, parallel.compute_dtype(config.precision))
    experiment = Experiment(config, corpus.vocabulary, encoder)
    trainer = Trainer(experiment, corpus.train, corpus.val)
    state = trainer.initial_state()

    # Only now is the folder claimed, so that a mistyped setting can be put right and tried again.
    parallel.wait_for_hosts("checked the folder")
    if resuming:
        folder.check_data(encoder, corpus.records())
    elif parallel.is_writer():
        write_json(folder.path / "split.json", corpus.records())
        folder.write_experiment(experiment)
    if profile:
        write_trace(trainer, state, folder.path / "profile")
    variables = trainer.fit(folder, state)
    if parallel.is_writer():
        folder.write_model(variables)
    return experiment, corpus, variables
