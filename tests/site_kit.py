"""Writes phantoms as labelled datasets. A "chest tube" is a bright line."""

import numpy as np
from PIL import Image

from cxr_jax.data.datasets.phantoms import draw_phantom
from cxr_jax.data.tables.rows import format_csv


def write_site(folder, first, count, tubes=0.35):
    (folder / "images").mkdir(parents=True)
    table = []
    for index in range(first, first + count):
        phantom, tube = draw_phantom(index), np.random.default_rng([index, 1]).random() < tubes
        image = phantom.image.copy()
        image[12:40, 16:18] = np.maximum(image[12:40, 16:18], tube)
        Image.fromarray(np.uint8(255 * image)).save(folder / f"images/{index}.png")
        table.append(
            [f"images/{index}.png", f"P{index}", int(phantom.labels["effusion"]), int(tube)]
        )
    (folder / "labels.csv").write_text(
        format_csv(["image", "patient", "Effusion", "Chest tube"], table)
    )
    return folder / "labels.csv"


def write_chestx_ray14(folder, first, count):
    """Phantoms, in that collection's layout, with a box around each nodule."""
    (folder / "images").mkdir(parents=True)
    labels = ["Image Index,Finding Labels,Patient ID,View Position"]
    boxes = ["Image Index,Finding Label,Bbox [x,y,w,h],,,"]
    for index in range(first, first + count):
        phantom = draw_phantom(index)
        Image.fromarray(np.uint8(255 * phantom.image)).save(folder / f"images/{index}.png")
        # It calls the phantoms' effusions pneumothoraces too, so that it has a finding of its own.
        found = ["Nodule"] * phantom.labels["nodule"] + [
            "Effusion",
            "Pneumothorax",
        ] * phantom.labels["effusion"]
        labels.append(f"{index}.png,{'|'.join(found) or 'No Finding'},{index},PA")
        if "nodule" in phantom.places and index % 3:
            (top, left), (low, right) = 16 * np.percentile(
                np.argwhere(phantom.places["nodule"]), [0, 100], axis=0
            )
            boxes.append(
                f"{index}.png,Nodule,{left - 32},{top - 32},{right - left + 80},{low - top + 80}"
            )
    (folder / "Data_Entry_2017.csv").write_text("\n".join(labels))
    (folder / "BBox_List_2017.csv").write_text("\n".join(boxes))
    return folder
