"""A run's history as TensorBoard scalars."""

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

History = Sequence[Mapping[str, Any]]


@contextlib.contextmanager
def live_scalars(folder: Path) -> Iterator[Callable[[History], None]]:
    """Call it with the history so far. Old events are replaced, so each epoch shows once."""
    from tensorboardX import record_writer
    from tensorboardX.proto.event_pb2 import Event
    from tensorboardX.summary import scalar

    folder.mkdir(parents=True, exist_ok=True)
    for events in folder.glob("events.out.tfevents.*"):
        events.unlink()
    # No writer's thread, in which a full disk would be a traceback.
    writer = record_writer.RecordWriter(
        str(folder.absolute() / f"events.out.tfevents.{time.time():.0f}")
    )
    writer.write(Event(wall_time=time.time(), file_version="brain.Event:2").SerializeToString())
    written = 0

    def write(history: History) -> None:
        nonlocal written
        new, written = history[written:], len(history)
        # Epochs are dated back from now by their durations, which gives a true "relative" axis.
        clock = time.time() - sum(record.get("seconds", 0) for record in new)
        for record in new:
            clock += record.get("seconds", 0)
            for name, value in record.items():
                if name != "epoch" and isinstance(value, int | float):
                    event = Event(
                        wall_time=clock, step=record["epoch"], summary=scalar(_tag(name), value)
                    )
                    writer.write(event.SerializeToString())
        writer.flush()

    with contextlib.closing(writer):
        yield write


def write_scalars(folder: Path, history: History) -> None:
    with live_scalars(folder) as write:
        write(history)


def _tag(name: str) -> str:
    return name.replace("val_", "val/", 1) if name.startswith("val_") else f"train/{name}"
