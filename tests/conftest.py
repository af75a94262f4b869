import gc
import importlib.metadata
import importlib.util
import os
from pathlib import Path
from unittest import mock

import filelock
import huggingface_hub.constants
import pytest
from run_kit import LM, OPTIMISED, ROOT, TINY, command

from cxr_jax import read_xray
from cxr_jax.data.datasets.phantoms import draw_phantom
from cxr_jax.data.xray.pixels import to_pixels

SHARED = Path(os.environ.get("CXR_JAX_SHARED", ROOT.parent / "shared"))

# The tests' programs are tiny, so optimising them takes longer than running them.
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
if importlib.metadata.version("jaxlib").startswith("0.10."):  # later ones refuse the flag
    os.environ.setdefault("XLA_FLAGS", "--xla_cpu_use_fusion_emitters=false")
# Parallel workers already fill the cores.
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ["HF_HUB_OFFLINE"] = "1"  # tests download nothing, in this process or another
huggingface_hub.constants.HF_HUB_OFFLINE = True
gc.set_threshold(50_000)  # tracing makes many small objects, and few cycles


@pytest.fixture(scope="session")
def shared():
    """Real data, which is not part of the project."""
    if not (SHARED / "iu_xray").is_dir():
        pytest.skip("needs real X-ray data in ../shared, or in $CXR_JAX_SHARED")
    return SHARED


@pytest.fixture(scope="session")
def xray():
    """A batch of one chest at some size: a real one where there is one, else a phantom."""
    file = SHARED / "xray_files/same_image/plain.png"
    image = read_xray(file) if file.exists() else draw_phantom(0).image
    return lambda size: to_pixels(image, size)[None]


@pytest.fixture(scope="session")
def hub():
    """The folder of a pretrained model in the local cache."""

    def folder(name):
        snapshots = Path(
            huggingface_hub.constants.HF_HUB_CACHE, f"models--{name.replace('/', '--')}"
        )
        if not (files := sorted(snapshots.glob("snapshots/*/model.safetensors"))):
            pytest.skip(f"needs {name}, which `make weights` fetches")
        return files[0].parent

    return folder


@pytest.fixture
def any_dinov2(monkeypatch):
    """Any name stands for a small DINOv2 of 224 pixels, so that no file is needed."""
    from cxr_jax.encoders.families import dinov2  # late, for jaxtyping's import hook

    monkeypatch.setattr(dinov2, "_read_files", lambda _: (dinov2.Architecture(), 224))


@pytest.fixture(scope="session")
def common(tmp_path_factory):
    """One folder for all the workers of a parallel test run.

    `CXR_JAX_TEST_RUNS` names one that keeps the trained fixtures between test runs.
    """
    if kept := os.environ.get("CXR_JAX_TEST_RUNS"):
        Path(kept).mkdir(parents=True, exist_ok=True)
        return Path(kept)
    base = tmp_path_factory.getbasetemp()
    return base.parent if "PYTEST_XDIST_WORKER" in os.environ else base


@pytest.fixture(scope="session", autouse=True)
def cache(common):
    """Tests share one cache, and never touch the user's."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CXR_JAX_CACHE", str(common / "cache"))
        yield common / "cache"


@pytest.fixture(scope="session", autouse=True)
def no_pdf_charts():
    """They take a sixth of a tiny run. The runs in processes of their own still draw them."""
    with mock.patch("cxr_jax.reporting.charts.save_charts"):
        yield


@pytest.fixture(scope="session", autouse=True)
def guards_fitted_once():
    """Most tiny runs have the same pictures, and fitting guards takes a seventh of each."""
    from cxr_jax.data.xray.guards import Guards

    fitted = {}

    def fit(images, ages):
        key = *(image.tobytes() for image in images), *ages
        fitted[key] = fitted.get(key) or Guards.fit(images, ages)
        return fitted[key]

    with mock.patch("cxr_jax.training.job.Guards", mock.Mock(fit=fit)):
        yield


@pytest.hookimpl(tryfirst=True)  # before `-m` reads the markers
def pytest_collection_modifyitems(items):
    has_torch = all(map(importlib.util.find_spec, ("torch", "transformers", "peft")))
    for item in items:
        if "hub" in item.fixturenames:
            item.add_marker("weights")
        if item.get_closest_marker("torch") and not has_torch:
            item.add_marker(pytest.mark.skip("needs the `torch` extra"))
    # The slowest files go first, so that no worker is left with one at the end.
    slow = ("test_training", "test_systems", "test_demo", "test_devices", "test_releases")
    slow += ("test_decoders", "test_grounded", "test_tutorial", "test_install", "test_lm")
    slow += ("test_labels", "test_study_context", "test_label_tuning", "test_configs")
    items.sort(key=lambda item: slow.index(item.path.stem) if item.path.stem in slow else len(slow))


def train_once(folder, *flags, **environment):
    with filelock.FileLock(folder.with_suffix(".lock")):
        if not (folder / "report.html").exists():
            command(*flags, f"--workdir={folder}", **environment)
    return folder


@pytest.fixture(scope="session")
def demo_run(common):
    """The demo, as `make demo` runs it. Tests must not change it."""
    return train_once(common / "demo", "--config=configs/demo.py", **OPTIMISED)


@pytest.fixture(scope="session")
def grounded_run(common):
    """`demo:grounded`, on fewer phantoms. Tests must not change it."""
    sizes = "--config.data.phantoms=400", "--config.train.epochs=8"
    return train_once(common / "grounded", "--config=demo:grounded", *sizes)


@pytest.fixture(scope="session")
def tiny_run(common):
    """An unbroken run on one device, for others to equal. Tests must not change it."""
    return train_once(common / "tiny", "--config=demo", *TINY)


@pytest.fixture(scope="session")
def lm_run(common):
    """`demo:lm` on phantoms with a history, given their priors. Tests must not change it."""
    return train_once(common / "lm", *LM, "--config.data.context=prior")
