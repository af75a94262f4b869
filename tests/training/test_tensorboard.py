"""A run's history as TensorBoard scalars."""

import struct

from tensorboardX.proto.event_pb2 import Event

from cxr_jax.training.history import Board

HISTORY = [{"epoch": i, "loss": 2 / i, "val_cider": 5 - 4 / i} for i in range(1, 11)]


def write_scalars(folder, history):
    board = Board(folder)
    board.write_epochs(history)
    board.close()


def read_scalars(folder):
    scalars = []
    for path in folder.glob("events.*"):
        data = path.read_bytes()
        while data:  # a record: its length, a checksum, the event, a checksum
            end = 12 + struct.unpack_from("<Q", data)[0]
            event, data = Event.FromString(data[12:end]), data[end + 4 :]
            scalars += [(v.tag, event.step, v.simple_value) for v in event.summary.value]
    return scalars


def test_scalars_hold_each_epoch_once_however_often_they_are_written(tmp_path):
    write_scalars(tmp_path, HISTORY[:3])
    next(tmp_path.iterdir()).rename(tmp_path / "events.out.tfevents.1.earlier")
    write_scalars(tmp_path, HISTORY)
    scalars = read_scalars(tmp_path)
    assert len(scalars) == len(HISTORY) * (len(HISTORY[0]) - 1)
    assert ("train/loss", 4, 0.5) in scalars
    assert ("val/cider", 2, 3.0) in scalars
