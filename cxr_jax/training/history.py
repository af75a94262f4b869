"""Chooses among a run's epochs, and shows them in the terminal and in TensorBoard."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

History = list[dict[str, Any]]  # a record for each finished epoch

SHOWN = {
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
    scores = (f"{x} {record[f'val_{k}']:.3f}" for k, x in SHOWN.items() if f"val_{k}" in record)
    return (
        f"Epoch {record['epoch']} of {epochs} ({record['seconds']:.0f} s, {per_second:,.0f} "
        f"examples/s, rate {record['learning_rate']:.1e}): {', '.join(losses)}; "
        f"validation {', '.join(scores)}"
    )


class Board:
    """Writes event files itself: in a library's thread, a full disk would be a traceback."""

    def __init__(self, folder: Path, enabled: bool = True) -> None:
        self.folder, self.enabled, self.epochs = folder.absolute(), enabled, 0
        self.writers: dict[Path, Any] = {}

    def write_epochs(self, history: History) -> None:
        """Writes the epochs that are new. The first call replaces all older events."""
        if self.enabled and not self.epochs:
            for events in self.folder.glob("events.out.tfevents.*"):
                events.unlink()
        new, self.epochs = history[self.epochs :], len(history)
        # Epochs are dated back from now by their durations, which gives a true "relative" axis.
        clock = time.time() - sum(record.get("seconds", 0) for record in new)
        for record in new:
            clock += record.get("seconds", 0)
            scalars = {_tag(name): x for name, x in record.items() if name != "epoch"}
            self._write(self.folder, clock, record["epoch"], scalars)

    def write_step(self, step: int, scalars: Mapping[str, float]) -> None:
        tagged = {f"steps/{name}": float(x) for name, x in scalars.items()}
        self._write(self.folder / "steps", time.time(), step, tagged)

    def close(self) -> None:
        for writer in self.writers.values():
            writer.close()

    def _write(self, folder: Path, clock: float, step: int, scalars: Mapping[str, Any]) -> None:
        from tensorboardX.proto.event_pb2 import Event  # slow to import
        from tensorboardX.record_writer import RecordWriter
        from tensorboardX.summary import scalar

        if not self.enabled:
            return
        summaries = (scalar(tag, x) for tag, x in scalars.items() if isinstance(x, int | float))
        events = [Event(wall_time=clock, step=step, summary=each) for each in summaries]
        if folder not in self.writers:
            folder.mkdir(parents=True, exist_ok=True)
            self.writers[folder] = RecordWriter(f"{folder}/events.out.tfevents.{time.time():.3f}")
            events.insert(0, Event(wall_time=clock, file_version="brain.Event:2"))
        for event in events:
            self.writers[folder].write(event.SerializeToString())
        self.writers[folder].flush()


def _tag(name: str) -> str:
    return name.replace("val_", "val/", 1) if name.startswith("val_") else f"train/{name}"
