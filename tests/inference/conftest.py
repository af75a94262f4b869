import functools

import pytest
from run_kit import reports, rows, save_phantom

import cxr_jax
from cxr_jax.cli import main


@functools.cache
def _loaded(folder, overrides):
    from cxr_jax.inference.predictor import Predictor  # late, for jaxtyping's import hook

    return Predictor(folder, dict(overrides))


@pytest.fixture
def loaded(monkeypatch):
    """Each model is traced once for all the tests."""

    def load(folder, overrides):
        return _loaded(str(folder), (*overrides.items(),))

    for module in "inference.api", "commands.predict":
        monkeypatch.setattr(f"cxr_jax.{module}.Predictor", load)
    return load


@pytest.fixture
def model(loaded, demo_run):
    return cxr_jax.load(demo_run)


@pytest.fixture
def grounded(loaded, grounded_run):
    return cxr_jax.load(grounded_run)


@pytest.fixture
def predict(loaded, demo_run):
    """Runs the command, and returns its table's rows."""

    def run(output, *arguments, workdir=demo_run):
        main(["predict", f"--workdir={workdir}", f"--output={output}", *map(str, arguments)])
        return rows(output / "predictions.csv")

    return run


@pytest.fixture
def studies(demo_run, tmp_path):
    """The files of twenty test studies, and what training's own path wrote for them."""
    written = list(reports(demo_run).items())[:20]
    return {save_phantom(int(id_[-5:]), tmp_path / f"in/{id_}.png"): text for id_, text in written}


@pytest.fixture
def scan(tmp_path):
    return save_phantom(5000, tmp_path / "scans/a.png")
