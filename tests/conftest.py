import os
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="session")
def shared():
    """Real data, which is not part of the project."""
    folder = Path(os.environ.get("CXR_JAX_SHARED", ROOT.parent / "shared"))
    if not (folder / "iu_xray").is_dir():
        pytest.skip("needs real X-ray data in ../shared, or in $CXR_JAX_SHARED")
    return folder


@pytest.fixture(scope="session", autouse=True)
def cache(tmp_path_factory):
    """Tests share one cache, and never touch the user's."""
    folder = tmp_path_factory.mktemp("cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CXR_JAX_CACHE", str(folder))
        yield folder
