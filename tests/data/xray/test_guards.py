import re

import numpy as np
import pytest
from PIL import Image, ImageDraw

from cxr_jax.base.messages import InputError
from cxr_jax.data.datasets.phantoms import draw_phantom
from cxr_jax.data.xray.guards import MIN_FRAMING_IMAGES, MIN_IMAGES, UPRIGHT, Guards, Pose
from cxr_jax.data.xray.layout import (
    FEATURES,
    HIDDEN_UNITS,
    MAX_AXES,
    MAX_CLUSTERS,
    POSES,
    Clusters,
    Framing,
    edges,
)
from cxr_jax.data.xray.pixels import read_pixels, to_pixels

BLACK = np.zeros((64, 64), np.uint8)


def phantoms(indices, size=64, equalize=False):
    return [to_pixels(draw_phantom(index).image, size, equalize=equalize) for index in indices]


def noise(grain, size=64):
    return to_pixels(np.random.default_rng(grain).random((grain, grain), np.float32), size)


def page(size=64):
    sheet = Image.new("L", (200, 280), 240)
    ImageDraw.Draw(sheet).text((20, 20), "The heart is of normal size.\n" * 15, fill=0)
    return to_pixels(np.asarray(sheet, np.float32) / 255, size)


@pytest.fixture(scope="module")
def training():
    return phantoms(range(60))


@pytest.fixture(scope="module")
def unseen():
    return phantoms(range(1000, 1020))


@pytest.fixture(scope="module")
def guards(training):
    return Guards.fit(training)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (np.asarray, UPRIGHT),
        (np.fliplr, UPRIGHT),
        (np.rot90, Pose(3)),
        (lambda x: np.rot90(x, -1), Pose(1)),
        (np.transpose, Pose(3, mirrored=True)),
        (lambda x: np.rot90(x, 2), Pose(2)),
        (np.flipud, Pose(2, mirrored=True)),
        (np.invert, Pose(negative=True)),
        (lambda x: np.rot90(~x, 2), Pose(2, negative=True)),
    ],
)
def test_a_wrong_pose_is_named(guards, unseen, change, expected):
    assert {guards.pose(change(pixels)) for pixels in unseen} == {expected}


def test_with_enough_images_a_part_is_told_from_a_whole(guards, unseen, tmp_path):
    Guards.fit(phantoms(range(MIN_FRAMING_IMAGES))).save(tmp_path / "guards")
    framed = Guards.load(tmp_path / "guards")
    assert guards.framing is None and not any(framed.is_part(x, UPRIGHT) for x in unseen)
    for crop in np.s_[43:], np.s_[:21], np.s_[32:], np.s_[:, :32]:
        parts = [to_pixels(pixels[crop] / np.float32(255), 64) for pixels in unseen]
        assert all(framed.is_part(np.rot90(part), Pose(3)) for part in parts)
    assert {framed.pose(pixels.T) for pixels in unseen} == {Pose(3, mirrored=True)}
    assert {framed.pose(np.rot90(pixels)) for pixels in unseen} == {Pose(3)}


def test_other_pictures_are_unlike(guards):
    ramp = np.tile(np.arange(64, dtype=np.uint8), (64, 1))
    assert not any(map(guards.pose, (noise(4), noise(16), noise(64), page(), ramp)))


def test_reordering_edges_is_posing_the_image():
    image = noise(16)
    for negative, turns, mirrored in np.ndindex(POSES.shape[:3]):
        posed = np.rot90(~image if negative else image, turns)
        expected = edges(np.fliplr(posed) if mirrored else posed)
        np.testing.assert_allclose(
            edges(image)[POSES[negative, turns, mirrored]], expected, atol=1e-5
        )


@pytest.mark.parametrize(("size", "equalize"), [(32, False), (130, True)])
def test_the_fewest_images_suffice_at_another_size_or_equalized(size, equalize):
    images = phantoms(range(MIN_IMAGES + 5), size, equalize)
    guards = Guards.fit([*images[:MIN_IMAGES], np.zeros_like(images[0])])
    assert set(map(guards.pose, images[MIN_IMAGES:])) == {UPRIGHT}
    assert guards.pose(noise(16, size)) is None


def test_a_pose_that_training_had_is_not_flagged(training, unseen):
    guards = Guards.fit([~pixels if i % 2 else pixels for i, pixels in enumerate(training)])
    assert {guards.pose(x) for pixels in unseen for x in (pixels, ~pixels)} == {UPRIGHT}


@pytest.mark.parametrize("repeats", [0, 1, 30])
def test_too_few_images_store_nothing_and_pass_everything(training, repeats, tmp_path):
    Guards.fit([*training[:2], BLACK] * repeats).save(tmp_path / "guards")
    guards = Guards.load(tmp_path / "guards")
    assert guards.clusters.centres.size == guards.clusters.axes.size == 0
    assert guards.pose(page()) == UPRIGHT


def test_a_lone_image_does_not_become_a_cluster():
    copies = np.random.default_rng(0).normal(0, 0.01, (300, 2, FEATURES)).astype(np.float32)
    copies[0] += 1
    assert Clusters.fit(copies).centres.max() < 0.2


def test_equal_guards_are_equal_files(guards, training, unseen, tmp_path):
    first, refitted, reloaded = (tmp_path / name for name in "abc")
    guards.save(first)
    Guards.fit(training).save(refitted)
    Guards.load(first).save(reloaded)
    assert first.read_bytes() == refitted.read_bytes() == reloaded.read_bytes()
    assert Guards.load(first).pose(~unseen[0]) == Pose(negative=True)


def test_the_largest_file_is_under_a_megabyte(guards, tmp_path):
    axes = np.zeros((MAX_CLUSTERS, MAX_AXES, FEATURES), guards.clusters.axes.dtype)
    shapes = (FEATURES, HIDDEN_UNITS), HIDDEN_UNITS, (HIDDEN_UNITS, 3), 3
    framing = Framing(*(np.zeros(shape, np.float32) for shape in shapes))
    largest = Guards(
        Clusters(axes[:, 0], axes), guards.limits, np.ones(MAX_CLUSTERS), True, framing
    )
    largest.save(tmp_path / "guards")
    assert (tmp_path / "guards").stat().st_size < 1e6


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:-9],
        lambda data: data[:2000] + bytes([data[2000] ^ 1]) + data[2001:],
        lambda data: data.replace(b"centres", b"centers"),
        lambda data: data.replace(b"F32", b"I32"),
        None,
    ],
)
def test_a_damaged_or_missing_file_is_named(guards, damage, tmp_path):
    path = tmp_path / "guards.safetensors"
    if damage:
        guards.save(path)
        path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=re.escape(str(path))):
        Guards.load(path)


def test_real_chests(guards, shared):
    files = sorted((shared / "iu_xray/images").iterdir())[:360]
    chests = [read_pixels(file, 64) for file in files]
    real, unseen = Guards.fit(chests[:300]), chests[300:]
    assert np.mean([real.pose(x) != UPRIGHT for x in unseen]) <= 0.05
    assert np.mean([real.pose(np.rot90(x)) == Pose(3) for x in unseen]) >= 0.85
    assert np.mean([real.pose(x.T) == Pose(3, mirrored=True) for x in unseen]) >= 0.85
    assert not any(real.is_part(x, UPRIGHT) for x in unseen)
    lowest = [to_pixels(x[43:] / np.float32(255), 64) for x in unseen]
    assert np.mean([real.is_part(x, UPRIGHT) for x in lowest]) >= 0.95
    assert real.pose(read_pixels(shared / "xray_files/dicom/RG2_JPLL.dcm", 64)) is None
    assert np.mean([guards.pose(x) is None for x in unseen]) >= 0.9


@pytest.mark.parametrize(
    "ages, knows", [((), False), ([5, *[60] * 19, None, np.nan], False), ([5, 9, 60], True)]
)
def test_guards_remember_whether_training_had_children(tmp_path, ages, knows):
    Guards.fit([], ages).save(tmp_path / "guards")
    assert Guards.load(tmp_path / "guards").knows_children is knows
