"""What the guards do with a study: set it right, leave a view out, withhold it, or remark on it."""

import numpy as np
import pytest
from dicom_files import write_dicom

from cxr_jax.base.messages import InputError
from cxr_jax.data.datasets.phantoms import draw_phantom
from cxr_jax.data.read_study import (
    BLANK,
    CHILD,
    LATERAL_ALONE,
    PART,
    TWO_FRONTALS,
    TWO_PATIENTS,
    UNLIKE,
    read_study,
)
from cxr_jax.data.xray.guards import Guards
from cxr_jax.data.xray.pixels import Preparation, to_pixels
from cxr_jax.data.xray.reader import read_xray
from cxr_jax.data.xray.source import InMemory

PREPARATION = Preparation(64)
CHEST, OTHER_CHEST = (draw_phantom(index).image.astype(np.float32) for index in (1000, 1001))
NOISE = np.random.default_rng(0).random((64, 64))


def lateral(index):
    """Half of a phantom has one lung and no symmetry, as a lateral view has."""
    return np.repeat(draw_phantom(index).image[:, :32], 2, axis=1).astype(np.float32)


def dicom(path, image=CHEST, **tags):
    return write_dicom(path, np.rint(image * 4095).astype(np.uint16), **tags)


@pytest.fixture(scope="module")
def guards():
    images = [image for i in range(100) for image in (draw_phantom(i).image, lateral(i))]
    return Guards.fit([to_pixels(image, 64) for image in images])


@pytest.fixture
def read(guards):
    return lambda *sources, **options: read_study(sources, PREPARATION, guards, **options)


def test_a_frontal_and_a_lateral_are_read_as_they_are(read):
    study = read(CHEST, lateral(1000))
    assert (study.status, study.warnings, study.remarks, len(study.views)) == ("ok", (), (), 2)
    np.testing.assert_array_equal(study.views[0].pixels, PREPARATION.read(CHEST))


@pytest.mark.parametrize("negative", [False, True])
@pytest.mark.parametrize("turns", [1, 2, 3, 4])
def test_a_wrong_pose_gives_the_upright_pixels_and_preview(read, turns, negative):
    film = np.repeat(np.rint(CHEST * 255).astype(np.uint8), 2, axis=0)
    spoilt = np.rot90(~film if negative else film, turns)
    study, untouched = read(spoilt, previews=True), read(spoilt, act=False)
    is_wrong = negative or turns < 4
    assert study.status == ("corrected" if is_wrong else "ok") and untouched.status == "ok"
    assert len(study.warnings) == len(untouched.warnings) == is_wrong
    np.testing.assert_allclose(study.views[0].pixels, PREPARATION.read(film), atol=1)
    np.testing.assert_array_equal(study.views[0].preview, film)
    np.testing.assert_array_equal(untouched.views[0].pixels, PREPARATION.read(spoilt))


@pytest.mark.parametrize(
    "image, cause, needs_guards",
    [(CHEST * 0, BLANK, False), (CHEST[::2, ::2], "too small", False), (NOISE, UNLIKE, True)],
)
def test_a_bad_image_is_withheld_alone_and_left_out_beside_a_good_one(
    read, image, cause, needs_guards
):
    bad = InMemory(name="effusion.png", content=image)
    alone, pair, anyway = read(bad), read(bad, CHEST), read(bad, act=False)
    assert (alone.status, pair.status, anyway.status) == ("withheld", "ok", "ok")
    assert cause in alone.cause and alone.warnings == (f"effusion.png: {alone.cause}",)
    assert [view.source is CHEST for view in pair.views] == [True] and not pair.would_withhold
    assert pair.warnings == (*alone.warnings, "effusion.png: It was left out.")
    assert anyway.would_withhold and anyway.warnings == alone.warnings
    assert len(read(bad, CHEST, act=False).views) == 2
    assert read_study([bad], PREPARATION, None).would_withhold != needs_guards


def test_a_header_of_another_body_part_withholds(read, tmp_path):
    study = read(dicom(tmp_path / "a", BodyPartExamined="ABDOMEN"))
    assert study.status == "withheld" and "not a chest X-ray (body part ABDOMEN)" in study.cause


@pytest.mark.parametrize("tags", [{"PatientID": "SECRET8"}, {"PatientSex": "M"}])
def test_two_patients_are_withheld_and_shown_as_they_came(read, tmp_path, tags):
    turned = dicom(tmp_path / "a", np.rot90(CHEST), PatientSex="F")
    study = read(turned, dicom(tmp_path / "b", **tags))
    assert (study.status, study.cause, study.remarks) == ("withheld", TWO_PATIENTS, ())
    assert study.warnings == ("a: The image seems to be on its side.", f"a and b: {TWO_PATIENTS}")
    np.testing.assert_array_equal(study.views[0].pixels, PREPARATION.read(turned))


def test_remarks(read, tmp_path):
    assert read(CHEST).remarks == read(CHEST, CHEST).remarks == ()
    assert read(CHEST, OTHER_CHEST).remarks == (TWO_FRONTALS,)
    assert read(dicom(tmp_path / "a", ViewPosition="LL")).remarks == (LATERAL_ALONE,)
    mislabelled = dicom(tmp_path / "b", lateral(1000), ViewPosition="PA")
    assert read(mislabelled).remarks == read(NOISE, mislabelled).remarks == (LATERAL_ALONE,)
    assert read(child := dicom(tmp_path / "c", PatientAge="007Y")).remarks == (CHILD,)
    assert read_study([child], PREPARATION, Guards.fit([], ages=[3, 9])).remarks == ()


@pytest.mark.parametrize("spoil", [np.transpose, np.flipud, lambda x: x[::-1, ::-1].T])
def test_swapped_or_flipped_axes_give_the_upright_pixels(read, spoil):
    [view] = (study := read(spoil(CHEST))).views
    assert study.status == "corrected" and "and mirrored" in study.warnings[0]
    np.testing.assert_allclose(view.pixels, PREPARATION.read(CHEST), atol=1)


def test_an_upright_film_is_never_mirrored_by_its_pixels_alone(read):
    [view] = read(CHEST[:, ::-1]).views
    np.testing.assert_array_equal(view.pixels, PREPARATION.read(CHEST[:, ::-1]))


def test_a_lateral_is_mirrored_only_with_its_frontal(read):
    rare = lateral(1000)[:, ::-1]
    for spoil in np.transpose, np.rot90:
        _, view = read(spoil(CHEST), spoil(rare)).views
        np.testing.assert_allclose(view.pixels, PREPARATION.read(rare), atol=1)


@pytest.mark.parametrize(
    "stored, tag, warning",
    [
        (CHEST[:, ::-1], "RF", "a: It was mirrored"),
        (CHEST, "RF", "and was not mirrored"),
        (CHEST, "LH", "was set right"),
        (CHEST, "FL", "was set right"),
    ],
)
def test_a_headers_orientation_holds_unless_pixels_deny_it(read, tmp_path, stored, tag, warning):
    study = read(dicom(tmp_path / "a", stored, PatientOrientation=list(tag)))
    assert warning in study.warnings[-1]
    np.testing.assert_allclose(study.views[0].pixels, PREPARATION.read(CHEST), atol=2)


def test_a_part_of_a_chest_is_withheld(read):
    large = np.kron(CHEST, np.ones((4, 4), np.float32))
    assert read_study([large[171:]], PREPARATION, None).cause == PART  # by its shape alone
    for part in large[171:, ::3], large[:85, ::3]:
        assert read(part).status == "withheld"


def test_an_unreadable_view_is_an_error_or_is_left_out(read, tmp_path):
    (empty := tmp_path / "a.png").touch()
    for sources, strict in ((empty, CHEST), True), ((empty,), False):
        with pytest.raises(InputError, match=r"a\.png: the file is empty"):
            read(*sources, strict=strict)
    study = read(empty, CHEST, strict=False)
    assert (study.status, study.errors) == ("ok", (f"{empty}: the file is empty. Copy it again.",))
    assert study.warnings == ("a.png: It could not be read, and was left out (the file is empty).",)


def test_stored_guards_act_on_real_films(shared):
    guards = Guards.load(shared / "release_0_2_0/export/guards.safetensors")

    def read(*sources):
        return read_study(sources, Preparation(224), guards)

    chest = read_xray(shared / "xray_files/same_image/plain.png")
    hip = read_xray(shared / "xray_files/dicom/RG2_JPLL.dcm")  # with no header to tell
    assert [read(x).status for x in (chest, 1 - chest.T, hip)] == ["ok", "corrected", "withheld"]
    np.testing.assert_allclose(read(chest.T).views[0].pixels, read(chest).views[0].pixels, atol=1)
    assert read(chest[-len(chest) // 3 :]).status == "withheld"
    views = sorted((shared / "xray_files/open_i").iterdir())
    assert sum(read(view).remarks == (LATERAL_ALONE,) for view in views) == len(views) // 2


def test_without_guards_a_real_chest_is_not_mirrored_against_its_pixels(shared, tmp_path):
    chest = read_xray(shared / "xray_files/same_image/plain.png")
    for stored in chest, chest[:, ::-1]:
        file = dicom(tmp_path / "a", stored, PatientOrientation=["R", "F"])
        np.testing.assert_allclose(read_xray(file), chest, atol=1e-3)
