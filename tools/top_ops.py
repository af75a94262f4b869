"""Prints where the time of a `--profile` trace went, and how much was spent waiting for input.

python tools/top_ops.py RUN
"""

import argparse
import sys
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from jax.profiler import ProfileData

STEP, INPUT_WAIT = "train", "wait_for_input"
CONTAINERS = ("while", "call", "conditional")  # their time is that of the operations inside


def report(folder: Path, top: int, names: Mapping[str, str]) -> float:
    """Prints the top operations, grouped by `names`, and returns a step's seconds."""
    traces = sorted(folder.rglob("*.xplane.pb"))
    if not traces:
        sys.exit(f"{folder}: no trace found; train with --profile")

    operations, steps, waits, spans = Counter(), [], [], []
    for plane in ProfileData.from_file(str(traces[-1])).planes:
        for event in (event for line in plane.lines for event in line.events):
            stats = dict(event.stats)
            if event.name == STEP and plane.name.startswith("/host"):
                steps.append(event.start_ns)
            elif event.name == INPUT_WAIT:
                waits.append((event.start_ns, event.end_ns))
            elif "hlo_op" in stats and not event.name.startswith(("end: ", *CONTAINERS)):
                name = stats["hlo_op"]
                operations[names.get(name, name.partition(".")[0])] += event.duration_ns
                spans.append((event.start_ns, event.end_ns))
    if not spans or not steps:
        sys.exit(f"{traces[-1]}: holds no training step")

    for name, time in operations.most_common(top):
        print(f"{time / operations.total():6.1%}  {time / len(steps) / 1e6:8.2f} ms/step  {name}")
    # The host reads ahead while the devices work, so a wait costs time only when they are idle.
    starved = covered(spans + waits) - covered(spans)
    whole = max(end for _, end in spans) - min(steps)
    print(f"\n{len(steps)} steps of {whole / len(steps) / 1e6:.1f} ms")
    print(f"Waiting for input: {starved / whole:.1%} of the time")
    return whole / len(steps) / 1e9


def covered(spans: list[tuple[float, float]]) -> float:
    """Returns the length of the union of some intervals."""
    total = reached = 0.0
    for start, end in sorted(spans):
        total += max(0, end - max(start, reached))
        reached = max(reached, end)
    return total


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("run", type=Path)
    parser.add_argument("--top", type=int, default=15)
    arguments = parser.parse_args(argv)
    report(arguments.run, arguments.top, {})


if __name__ == "__main__":
    main(sys.argv[1:])
