"""RAD-DINO's preparation, from the config to the pixels, the previews and the boxes."""

import dataclasses
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from cxr_jax.base.storage import fingerprint
from cxr_jax.config import load_config, override
from cxr_jax.data.read_study import read_study
from cxr_jax.data.study import Box, Study
from cxr_jax.data.xray.pixels import CentreCrop, Preparation
from cxr_jax.experiment import Setup
from cxr_jax.store.folder import RunFolder
from cxr_jax.training.classifier import visible_boxes
from cxr_jax.training.corpus import warn_if_seen

DINO = {"encoder.name": "dinov2", "encoder.image_size": "518"}


def configured(weights, **more):
    return override(load_config("iu_xray")[0], DINO | {"encoder.weights": weights} | more)


@pytest.mark.torch
@pytest.mark.parametrize("shape", [(700, 857), (1203, 640), (256, 301), (518, 518)])
def test_the_pixels_are_those_of_transformers(shape):
    from transformers import BitImageProcessor

    levels = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    processor = BitImageProcessor(
        size={"shortest_edge": 518},
        crop_size={"height": 518, "width": 518},
        resample=3,
        do_rescale=False,
        do_normalize=False,
    )
    theirs = np.asarray(processor(Image.fromarray(levels))["pixel_values"][0][0], float)
    ours = CentreCrop(518).pixels((0.2 + levels / 510).astype(np.float32))
    assert np.abs(ours - theirs).max() <= 2 and np.abs(ours - theirs).mean() < 0.002


def test_the_usual_preparation_keeps_its_cache():
    assert fingerprint(Preparation(224)) == fingerprint("Preparation(size=224, equalize=False)")
    assert fingerprint(CentreCrop(224)) != fingerprint(Preparation(224))


def test_previews_and_boxes_line_up_with_the_crop(tmp_path):
    levels = np.tile(np.arange(100, dtype=np.uint8), (200, 1))
    levels[60:80, 10:50] = 255
    Image.fromarray(levels).save(path := tmp_path / "tall.png")
    [view] = read_study([path], CentreCrop(100), None, previews=True).views
    np.testing.assert_array_equal(view.preview, view.pixels)
    boxes = {"nodule": (Box(0.1, 0.3, 0.5, 0.4), Box(0.1, 0.0, 0.5, 0.2))}
    study = Study(id="a", patient="a", images=(path,), report="", boxes=boxes)
    [box] = visible_boxes(study, CentreCrop(100))["nodule"]
    rows, columns = np.nonzero(view.pixels == 255)
    expected = columns.min(), rows.min(), columns.max() + 1, rows.max() + 1
    np.testing.assert_allclose(np.array(box) * 100, expected)
    assert visible_boxes(study, Preparation(100)) == boxes


def test_the_weights_choose_the_preparation_and_that_the_layer(any_dinov2):
    for name in "microsoft/rad-dino", "microsoft/rad-dino@main":
        assert Setup(configured(name)).preparation == CentreCrop(518)
    usual, asked = (
        Setup(configured("random", **{"encoder.preparation": x})) for x in ("", "rad_dino")
    )
    assert (usual.preparation, asked.preparation) == (Preparation(518), CentreCrop(518))
    assert [each.encoder.parts[0].chosen_layers for each in (usual, asked)] == [(1, 3, 4), (4,)]


def test_an_older_run_resumes_with_its_own_preparation(tmp_path, any_dinov2):
    stored = (config := configured("microsoft/rad-dino")).to_dict()
    del stored["encoder"]["preparation"]
    (tmp_path / "config.json").write_text(json.dumps({"format_version": 2, "config": stored}))
    assert Setup(RunFolder(tmp_path).check_resumable(config)).preparation == Preparation(518)


@pytest.mark.parametrize(
    ("image", "seen"),
    [
        ("/a/images/00000013_005.png", "ChestX-ray14"),
        ("/a/train/patient7/study2/view1_frontal.jpg", "CheXpert"),
        ("/a/files/p10/p10000032/s50414267/x.jpg", "MIMIC-CXR"),
        ("/a/CXR2_IM-0652-1001.png", ""),
    ],
)
def test_a_dataset_that_the_encoder_has_seen_is_named(capsys, image, seen):
    studies = [Study(id="a", patient="a", images=(Path(image),), report="")]
    warn_if_seen(Setup(configured("facebook/dinov2-base")), studies)
    assert not capsys.readouterr().err
    warn_if_seen(Setup(configured("microsoft/rad-dino")), studies)
    said = capsys.readouterr().err
    assert seen in said if seen else not said
    warn_if_seen(
        Setup(configured("microsoft/rad-dino")), [dataclasses.replace(studies[0], split="test")]
    )
    assert bool(capsys.readouterr().err) == (seen in ("ChestX-ray14", "CheXpert"))
