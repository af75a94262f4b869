import io

import numpy as np
import pytest
from PIL import Image

from cxr_jax.data.datasets.phantoms import draw_phantom
from cxr_jax.data.xray.pixels import equalizer, is_blank, read_pixels, to_pixels
from cxr_jax.data.xray.source import InMemory

CHEST = np.kron(draw_phantom(3).image, np.ones((4, 4))).astype(np.float32)
CHEST = np.clip(CHEST + np.random.default_rng(0).normal(0, 0.02, CHEST.shape), 0, 1).astype("f4")


def test_equalizing_spreads_levels_by_their_counts():
    image = np.array([[0.2, 0.2, 0.3, 0.4], [0.4, 0.4, 0.5, 0.6]], np.float32)
    expected = [[0, 0, 42, 170], [170, 170, 212, 255]]  # 255 x (count up to it - 2) / 6
    np.testing.assert_allclose(equalizer(image)(image) * 255, expected, atol=1e-4)


def test_equalizing_twice_changes_little_even_through_jpeg():
    once = equalizer(CHEST)(CHEST)
    assert np.abs(equalizer(once)(once) - once).max() <= 1.01 / 255
    Image.fromarray(np.rint(once * 255).astype(np.uint8)).save(
        stream := io.BytesIO(), "JPEG", quality=95
    )
    again = read_pixels(InMemory(name="a", content=stream.getvalue()), 64, equalize=True)
    direct = to_pixels(CHEST, 64, equalize=True).astype(int)
    assert np.abs(again - direct).mean() < 1.5 < np.abs(to_pixels(CHEST, 64) - direct).mean()


@pytest.mark.parametrize("equalize", [False, True])
@pytest.mark.parametrize("level", [0, 0.37, 1])
def test_blank_with_or_without_a_marker(level, equalize):
    image = np.full((301, 257), level, np.float32)
    assert is_blank(to_pixels(image, 224, equalize=equalize))
    image[10:30, 10:30] = 0.8
    assert is_blank(to_pixels(image, 224, equalize=equalize))


def test_a_faint_chest_is_not_blank():
    assert not is_blank(to_pixels(CHEST / 50, 224))
