"""Counts what the guards do with each folder's images, as given, misposed and cropped.

python -m tools.check_guards --guards=RUN/guards.safetensors FOLDER...
python -m tools.check_guards --fit=TRAINING_FOLDER FOLDER...
"""

import argparse
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cxr_jax.base.messages import InputError, warn
from cxr_jax.data.xray.files import walk
from cxr_jax.data.xray.guards import UPRIGHT, Guards, Pose
from cxr_jax.data.xray.pixels import Pixels, Preparation, is_blank, to_pixels

MAX_FITTED = 2000
# Each way to spoil an image, by the pose that sets it right.
POSES = {
    "as given": UPRIGHT,
    "turned left": Pose(3),
    "turned right": Pose(1),
    "upside down": Pose(2),
    "transposed": Pose(3, mirrored=True),
    "flipped": Pose(2, mirrored=True),
    "negative": Pose(negative=True),
    "negative, turned": Pose(3, negative=True),
}
PARTS = {
    "lowest third": lambda side: np.s_[-side // 3 :],
    "upper half": lambda side: np.s_[: side // 2],
}
OUTCOMES = ("read rightly", "read wrongly", "withheld")


def read_folder(folder: Path, preparation: Preparation, most: int | None = None) -> list[Pixels]:
    images: list[Pixels] = []
    for file in walk(folder):
        try:
            images.append(preparation.read(file))
        except InputError as error:
            warn(str(error))
        if len(images) == most:
            break
    if not images:
        raise InputError(f"{folder}: no readable image")
    return images


def outcome(guards: Guards, pixels: Pixels, right: Pose) -> str:
    spoilt = np.rot90(pixels[:, ::-1] if right.mirrored else pixels, -right.turns)
    if right.negative:  # a negative's contrast is standardised as any image's is
        spoilt = to_pixels(1 - spoilt / np.float32(255), len(pixels))
    pose = None if is_blank(spoilt) else guards.pose(spoilt)
    if not pose or guards.is_part(spoilt, pose):
        return "withheld"
    return "read rightly" if pose == right else "read wrongly"


def print_shares(guards: Guards, name: str, images: Sequence[Pixels]) -> None:
    print(f"{name}: {len(images)} images\n{'':20}" + "".join(f"{o:>15}" for o in OUTCOMES))
    spoilt = {label: (images, right) for label, right in POSES.items()}
    for label, crop in PARTS.items():
        parts = [to_pixels(x[crop(len(x))] / np.float32(255), len(x)) for x in images]
        spoilt[label] = parts, UPRIGHT
    for label, (shown, right) in spoilt.items():
        counts = Counter(outcome(guards, pixels, right) for pixels in shown)
        cells = (f"{counts[o]:>7}{counts[o] / len(images):>8.1%}" for o in OUTCOMES)
        print(f"  {label:<18}{''.join(cells)}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    origin = parser.add_mutually_exclusive_group(required=True)
    origin.add_argument("--guards", type=Path, help="a run's guards.safetensors")
    origin.add_argument("--fit", type=Path, help=f"fit on a folder's first {MAX_FITTED} images")
    parser.add_argument("--size", type=int, default=224, help="the run's image size")
    parser.add_argument("--equalize", action="store_true", help="if the run equalises its images")
    parser.add_argument("folders", type=Path, nargs="+")
    flags = parser.parse_args()
    preparation = Preparation(flags.size, flags.equalize)
    try:
        if flags.guards:
            guards = Guards.load(flags.guards)
        else:
            guards = Guards.fit(read_folder(flags.fit, preparation, MAX_FITTED))
        for folder in flags.folders:
            print_shares(guards, str(folder), read_folder(folder, preparation))
    except InputError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
