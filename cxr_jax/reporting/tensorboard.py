"""A run's history as TensorBoard scalars."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any


def write_scalars(folder: Path, history: Sequence[Mapping[str, Any]]) -> None:
    """Replaces the folder's events, so that a resumed run shows each epoch once."""
    from tensorboardX import SummaryWriter

    for events in folder.glob("events.out.tfevents.*"):
        events.unlink()
    # Epochs are dated back from now by their durations, which gives a true "relative" time axis.
    clock = time.time() - sum(record.get("seconds", 0) for record in history)
    with SummaryWriter(str(folder.absolute())) as writer:
        for record in history:
            clock += record.get("seconds", 0)
            for name, value in record.items():
                if name != "epoch" and isinstance(value, int | float):
                    writer.add_scalar(_tag(name), value, record["epoch"], walltime=clock)


def _tag(name: str) -> str:
    return name.replace("val_", "val/", 1) if name.startswith("val_") else f"train/{name}"
