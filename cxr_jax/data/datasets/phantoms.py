"""Draws synthetic frontal chests, whose findings decide their report.

Sides follow the radiologist's convention: the patient's left is on the image's right.
"""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Bool, Float
from PIL import Image

from cxr_jax.base.messages import InputError
from cxr_jax.base.storage import atomic, cache_dir, fingerprint
from cxr_jax.data.datasets.dataset import Dataset, Source
from cxr_jax.data.study import Study
from cxr_jax.findings.names import GROUPS

SIZE = 64
SIDES = {"left": 1, "right": -1}  # the direction from the spine, along the image's rows
_ROWS, _COLUMNS = (np.mgrid[:SIZE, :SIZE] + 0.5) / SIZE

Shape = Float[np.ndarray, "height width"]  # 1 inside, 0 outside, soft at the edge
MAX_PHANTOMS = 100_000


@dataclasses.dataclass(frozen=True, kw_only=True)
class Phantom:
    """A drawn chest with its report and labels."""

    image: Float[np.ndarray, "height width"]
    report: str
    labels: dict[str, bool]
    places: dict[str, Bool[np.ndarray, "height width"]]  # a finding's word -> where it is drawn


def phantom_id(index: int) -> str:
    return f"phantom-{index:05d}"


def draw_phantom(index: int, sides: Sequence[str] = (), before: Phantom | None = None) -> Phantom:
    """Draws a phantom, with any effusion and nodule on `sides`, and compares it to `before`."""
    rng = np.random.default_rng(index)
    enlarged = bool(rng.random() < 0.4)
    effusion, nodule = rng.choice(["", *SIDES], size=2, p=[0.5, 0.25, 0.25]).tolist()
    if sides:
        effusion, nodule = effusion and sides[0], nodule and sides[1]

    # The chest's own coordinates: no two patients have one size or stand in one place.
    x = (_COLUMNS - 0.5 - rng.uniform(-0.03, 0.03)) / rng.uniform(0.93, 1.05)
    y = (_ROWS - 0.5 - rng.uniform(-0.03, 0.03)) / rng.uniform(0.93, 1.05)

    def oval(centre_x: float, centre_y: float, half_width: float, half_height: float) -> Shape:
        distance = np.hypot((x - centre_x) / half_width, (y - centre_y) / half_height)
        return _soft((1 - distance) * min(half_width, half_height))

    lungs = {
        side: oval(0.21 * sign, 0.05, 0.175, 0.43) * (1 - oval(0.18 * sign, 0.52, 0.3, 0.19))
        for side, sign in SIDES.items()
    }
    width = rng.uniform(0.21, 0.24) if enlarged else rng.uniform(0.11, 0.135)
    heart = oval(0.035, 0.15, width, 0.07 + width / 2)
    findings = {"enlarged": heart} if enlarged else {}
    if effusion:
        meniscus = rng.uniform(0.14, 0.2) - 0.8 * x**2
        findings["effusion"] = lungs[effusion] * _soft(y - meniscus)
    if nodule:
        height, radius = rng.uniform(-0.23, -0.06), rng.uniform(0.048, 0.06)
        findings["nodule"] = oval(SIDES[nodule] * rng.uniform(0.17, 0.25), height, radius, radius)

    ribs = 0.025 * np.sin(rng.uniform(50, 60) * (y - 0.9 * x**2) + rng.uniform(0, 2 * np.pi))
    layers = [
        (oval(0, 0.15, 0.47, 0.72), 0.48),
        (lungs["left"] + lungs["right"], 0.16 + ribs),
        (_soft(0.03 - np.abs(x)), 0.6),
        (findings.get("effusion", 0), 0.68),
        (heart, 0.84),
        (findings.get("nodule", 0), 0.95),
    ]
    image = np.full((SIZE, SIZE), 0.03)
    for shape, brightness in layers:
        image += shape * (brightness - image)
    # Shading, since equalising a flat region would blow its noise up to fill the grey scale.
    image = image * (1 - 0.7 * x**2) + 0.12 * _ROWS
    image = image ** rng.uniform(0.8, 1.25) * rng.uniform(0.8, 1)
    image += rng.normal(0, rng.uniform(0.002, 0.005), image.shape)

    sentences = [
        "Enlarged heart." if enlarged else "Normal heart size.",
        f"Effusion on the {effusion}." if effusion else "No effusion.",
        f"Nodule in the {nodule} lung." if nodule else "No nodule.",
    ]
    present = {"cardiomegaly": enlarged, "effusion": bool(effusion), "nodule": bool(nodule)}
    for place, (name, now) in enumerate(present.items()):
        if now and before:
            change = "Unchanged" if before.labels[name] else "New"
            sentences[place] = f"{change} {sentences[place].lower()}"
        elif before and before.labels[name]:
            sentences[place] = f"Resolved {name}."
    return Phantom(
        image=image.clip(0, 1).astype(np.float32),
        report=" ".join(sentences),
        labels=dict.fromkeys(GROUPS, False) | present,
        places={word: shape > 0.5 for word, shape in findings.items()},
    )


def _soft(depth: Shape) -> Shape:
    """Turns the depth inside an outline into cover, with an edge one pixel wide."""
    return np.clip(0.5 + depth * SIZE, 0, 1)


def read(where: Source) -> Iterator[Study]:
    """Draws and lists the phantoms."""
    if not 0 < (count := where.phantoms) <= MAX_PHANTOMS:
        raise InputError(f"data.phantoms is {count}. The number must be 1 to {MAX_PHANTOMS:,}.")
    folder, phantom = cache_dir("phantoms"), None
    for index in range(count):
        # Each visit is drawn afresh, so that no image says anything of the one before it.
        name, visit = phantom_id(index), index % where.visits
        sides = np.random.default_rng([index - visit, 1]).choice(list(SIDES), size=2).tolist()
        phantom = draw_phantom(index, sides if where.visits > 1 else (), phantom if visit else None)
        pixels = np.round(phantom.image * 255).astype(np.uint8)
        # Named by content, so a changed drawing never meets an old file.
        path = folder / f"{name}-{fingerprint(pixels.tobytes().hex())}.png"
        if not path.exists():
            with atomic(path) as partial:
                Image.fromarray(pixels).save(partial, "PNG")
        yield Study(
            id=name,
            patient=phantom_id(index - visit),
            images=(path,),
            positions=("PA",),
            report=phantom.report,
            labels=phantom.labels,
            order=(visit,),
        )


DATASET = Dataset(
    name="phantoms", list_studies=read, licence="Apache-2.0, as the code", synthetic=True
)
