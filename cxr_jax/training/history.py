"""Keeps the record of a run's epochs, and chooses among them."""

from typing import Any

History = list[dict[str, Any]]  # a record for each finished epoch

_SHOWN = {
    "loss": "loss",
    "auc": "AUC",
    "bleu_4": "BLEU-4",
    "cider": "CIDEr",
    "finding_f1": "finding F1",
}


def best_epoch(history: History, select: str) -> int:
    """Returns the best epoch by a score. Validation loss decides ties, or if there is no score."""
    sign = -1 if select == "val_loss" else 1
    return max(history, key=lambda x: (sign * x.get(select, 0), -x["val_loss"]))["epoch"]


def epoch_line(record: dict[str, Any], epochs: int, per_second: float) -> str:
    """Returns an epoch's line for the terminal. history.jsonl has the rest."""
    losses = (f"{name} {x:.3f}" for name, x in record.items() if name.startswith("loss"))
    scores = (f"{x} {record[f'val_{k}']:.3f}" for k, x in _SHOWN.items() if f"val_{k}" in record)
    return (
        f"Epoch {record['epoch']} of {epochs} ({record['seconds']:.0f} s, {per_second:,.0f} "
        f"examples/s, rate {record['learning_rate']:.1e}): {', '.join(losses)}; "
        f"validation {', '.join(scores)}"
    )
