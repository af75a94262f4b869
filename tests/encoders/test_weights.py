"""Weights in shards, and on a mock of the hub that answers the real client."""

import errno
import hashlib
import json

import huggingface_hub
import ml_dtypes
import numpy as np
import pytest
from encoder_kit import save_shards
from huggingface_hub.utils import _http
from safetensors.numpy import save_file

from cxr_jax.base.hub import hub_errors
from cxr_jax.base.messages import InputError
from cxr_jax.encoders.families.vgg import Small
from cxr_jax.encoders.weights import INDEX_FILE, WEIGHTS_FILE

httpx = getattr(_http, "httpx2", None) or _http.httpx  # whichever this client is built on
TENSORS = {
    name: np.ascontiguousarray(tensor)
    for name, tensor in Small(weights="random", image_size=32).tensors().items()
}


def digest(source):
    return Small(weights=str(source), image_size=32).digest


@pytest.fixture
def folders(tmp_path):
    """The revisions of a model: `main` is one file, `v2` its shards, and `v3` other weights."""
    made = {name: tmp_path / name for name in ("main", "v2", "v3", "empty")}
    for folder in made.values():
        folder.mkdir()
    save_file(TENSORS, made["main"] / WEIGHTS_FILE)
    save_shards(TENSORS, made["v2"])
    save_file(
        {k: x.astype(ml_dtypes.bfloat16) for k, x in TENSORS.items()}, made["v3"] / WEIGHTS_FILE
    )
    return made


@pytest.fixture
def requests(folders, tmp_path, monkeypatch):
    commits = {hashlib.sha1(name.encode()).hexdigest(): name for name in folders}
    refusals = {"gated": (403, "GatedRepo"), "private": (401, "RepoNotFound"), "scoped": (403, "")}
    seen = []

    def refuse(status, code):
        return httpx.Response(status, headers={"X-Error-Code": code})

    def answer(request):
        seen.append(request)
        _, _, model, _, revision, name = request.url.path.split("/")
        revision = commits.get(revision, revision)
        if model == "unreachable":
            raise httpx.ConnectError("no route")
        if model in refusals:
            return refuse(*refusals[model])
        if revision not in folders:
            return refuse(404, "RevisionNotFound")
        if not (file := folders[revision] / name).exists():
            return refuse(404, "EntryNotFound")
        commit, body = hashlib.sha1(revision.encode()).hexdigest(), file.read_bytes()
        headers = {"X-Repo-Commit": commit, "ETag": hashlib.sha1(body).hexdigest()}
        return httpx.Response(200, headers=headers, content=body)

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr(
        _http, "_GLOBAL_CLIENT", httpx.Client(transport=httpx.MockTransport(answer))
    )
    return seen


def test_shards_are_the_same_weights_as_one_file(folders):
    assert digest(folders["v2"]) == digest(folders["v2"] / INDEX_FILE) == digest(folders["main"])


def test_a_missing_shard_is_named(folders):
    (folders["v2"] / "model-00002-of-00002.safetensors").unlink()
    with pytest.raises(InputError, match=r"00002-of-00002\.safetensors: no such file"):
        digest(folders["v2"])


@pytest.mark.parametrize(
    "index", [[], {}, {"weight_map": dict.fromkeys(TENSORS, f"../main/{WEIGHTS_FILE}")}]
)
def test_an_index_lists_only_files_beside_it(folders, index):
    (folders["v2"] / INDEX_FILE).write_text(json.dumps(index))
    with pytest.raises(InputError, match="not an index"):
        digest(folders["v2"])


def test_a_revision_is_fetched_once_with_all_its_shards(folders, requests):
    def digests():
        return [digest(f"lab/net{revision}") for revision in ("", "@v2", "@v3")]

    expected = [digest(folders[name]) for name in ("main", "main", "v3")]
    assert digests() == expected and expected[0] != expected[2]
    requests.clear()
    assert digests() == expected and not requests


@pytest.mark.parametrize(
    ("source", "remedy"),
    [
        (
            "lab/gated@v2",
            r"gated\. Ask for access at https://huggingface\.co/lab/gated, .*HF_TOKEN",
        ),
        ("lab/private", "or it is private.*hf auth login"),
        ("lab/scoped", "refused your token.*hf auth login"),
        ("lab/net@v9", "no such branch, tag or commit"),
        ("lab/net@empty", r"no file named model\.safetensors\. "),
    ],
)
def test_a_refusal_comes_with_its_remedy(requests, source, remedy):
    with pytest.raises(InputError, match=f"^{source}: .*{remedy}.*encoder.weights=FOLDER"):
        digest(source)


def test_without_a_network_it_says_so_at_once(requests):
    with pytest.raises(InputError, match=r"could not be fetched.*encoder\.weights=FOLDER"):
        digest("lab/unreachable")
    assert len(requests) == 1


def test_a_full_disk_is_not_blamed_on_the_hub():
    with pytest.raises(InputError, match="disk is full"), hub_errors("lab/net"):
        raise OSError(errno.ENOSPC, "No space left on device")
