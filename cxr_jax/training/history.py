"""The record of a run's epochs, and the choice among them."""

from typing import Any

History = list[dict[str, Any]]  # a record for each finished epoch


def best_epoch(history: History, select: str) -> int:
    """Validation loss breaks ties."""
    sign = -1 if select == "val_loss" else 1
    return max(history, key=lambda record: (sign * record[select], -record["val_loss"]))["epoch"]
