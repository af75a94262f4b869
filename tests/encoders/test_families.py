"""What holds for every encoder, and for several joined."""

import dataclasses
import shutil

import jax
import numpy as np
import pytest
from encoder_kit import assert_close, features
from run_kit import TINY, history, reports, save_phantom
from safetensors.numpy import load_file, save_file

import cxr_jax
from cxr_jax.cli import main
from cxr_jax.config import load_config, override
from cxr_jax.encoders.families import families
from cxr_jax.encoders.families.vgg import Small
from cxr_jax.store import formats
from cxr_jax.text.vocabulary import Vocabulary


@pytest.mark.parametrize(
    ("name", "blocks"), [("resnet", 1), ("small", 1), ("small", 3), ("dinov2", 1), ("dinov2", 4)]
)
def test_the_trunk_and_the_tail_make_up_the_whole(name, blocks, xray):
    options = {"resnet_depth": 18} if name == "resnet" else {}
    whole = families()[name](weights="random", image_size=32, **options)
    cut, params = dataclasses.replace(whole, finetune_blocks=blocks), whole.load_params()
    ends = jax.jit(cut.tail().apply)({"params": params}, features(cut, xray(32)))
    assert ends.keys() == whole.feature_shapes.keys()
    assert_close(ends["grid"], features(whole, xray(32))["grid"])


def test_features_of_one_shape_and_other_settings_have_other_cache_keys():
    unpooled = Small(weights="random", image_size=32, final_pool=False)
    tuned = Small(weights="random", image_size=32, finetune_blocks=1)
    assert unpooled.cache_key(np.float32) != tuned.cache_key(np.float32)


@pytest.mark.parametrize(
    ("name", "blocks", "key"),
    [
        ("dinov2", 2, "743548ab25ad1851"),
        ("resnet50", 0, "f62f9a2cf1fb1594"),
        ("small", 0, "3494c4bbf7fc9d17"),
        ("vgg16", 0, "ef30d4f08633eb78"),
    ],
)
def test_cache_keys_stay_so_that_no_user_encodes_a_dataset_again(name, blocks, key):
    family = families()[name](weights="random", image_size=224, finetune_blocks=blocks)
    assert family.cache_key("float32") == key


def save_small(folder, **more):
    folder.mkdir()
    tensors = Small(weights="random", image_size=64).tensors() | more
    save_file(
        {k: np.ascontiguousarray(x) for k, x in tensors.items()}, folder / "model.safetensors"
    )
    return Small(weights=str(folder), image_size=64)


def test_weights_are_known_by_the_tensors_that_are_used(tmp_path):
    plain, with_head = save_small(tmp_path / "a"), save_small(tmp_path / "b", head=np.ones(3))
    other = save_small(tmp_path / "c", **{"features.0.bias": np.ones(16, np.float32)})
    assert plain.digest == with_head.digest != other.digest


@pytest.mark.parametrize("fc7", [False, True])
def test_the_hubs_vgg16_is_known_from_the_first_format(hub, fc7):
    family = families()["vgg16"](weights=str(hub("timm/vgg16.tv_in1k")), image_size=224, fc7=fc7)
    header = {"format_version": 1, "encoder_sha256": formats.file_sha256(family.weights_file)}
    assert formats.encoder_identity(header | {"config": {"encoder": {"fc7": fc7}}}) == family.digest


@pytest.mark.parametrize(
    ("name", "weights"),
    [("resnet50", "timm/resnet50.a1_in1k"), ("small+vgg16", "random+timm/vgg16.tv_in1k")],
)
def test_the_weights_follow_the_name(name, weights):
    assert override(load_config("iu_xray")[0], {"encoder.name": name}).encoder.weights == weights


def test_joined_and_tuned_encoders_train_predict_and_export(tmp_path, cache):
    """By the plain forms that a GPU would run."""
    run, small = tmp_path / "run", save_small(tmp_path / "small")
    encoder = {"name": "dinov2+small", "weights": f"random+{small.weights}", "finetune_blocks": 1}
    flags = [f"--config.encoder.{key}={value}" for key, value in encoder.items()]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CXR_JAX_FAST_PATHS", "0")
        main(["--config=demo", *TINY, *flags, f"--workdir={run}"])
        main(["export", f"--workdir={run}", f"--output={tmp_path}/export"])
        id_, expected = next(iter(reports(run).items()))
        image = save_phantom(int(id_[-5:]), tmp_path / "chest.png")
        moved = shutil.copytree(small.weights, tmp_path / "moved")
        model = cxr_jax.load(tmp_path / "export", encoder_weights=f"random+{moved}")
        [report] = model.generate([image])
    assert history(run)[-1]["val_loss"] < history(run)[0]["val_loss"]
    assert report.text == expected and report.attention.shape[1:] == (1, 4, 4)

    tuned = load_file(run / "model.safetensors")
    assert np.abs(tuned["params/tail/block3/scale1"] - 1).max() > 1e-3
    assert np.abs(tuned["params/tail_1/conv3_1/bias"]).max() > 1e-3
    assert (
        cache / "features" / dataclasses.replace(small, finetune_blocks=1).cache_key("float32")
    ).is_dir()

    program = jax.export.deserialize(
        bytearray((tmp_path / "export/program.jaxexport").read_bytes())
    )
    tokens = program.call([{}, small.tensors()], np.stack(report.images * 2), np.arange(2) < 1)
    assert tuple(Vocabulary.load(run / "vocabulary.json").decode(tokens)) == report.words


def test_a_dinov2s_tensors_can_be_an_exported_programs_argument(xray):
    family = families()["dinov2"](weights="random", image_size=32)
    traced = jax.jit(lambda tensors, x: family.trunk(family.port(tensors), x))
    assert_close(traced(family.tensors(), xray(32))["grid"], features(family, xray(32))["grid"])
