"""Keeps a run's best, worst and random studies, with the decoder's attention and their pixels."""

import dataclasses
import json
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float, UInt8

from cxr_jax.base.errors import InputError
from cxr_jax.base.storage import atomic
from cxr_jax.reporting.heat import Attention

_PLAIN_FIELDS = ("id", "words", "kind")


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Case:
    id: str
    words: list[str]  # the generated tokens
    kind: str  # best, worst or random
    images: list[UInt8[np.ndarray, "size size"]]  # one or two views
    attention: Attention | None


def choose_cases(scores: Float[np.ndarray, " studies"], each: int = 4) -> dict[int, str]:
    """Returns the kind of the best, the worst and some seeded other studies, by their index."""
    ranked = np.argsort(-scores, kind="stable").tolist()
    best = ranked[: min(each, (len(ranked) + 2) // 3)]
    worst = ranked[::-1][: min(each, (len(ranked) + 1) // 3)]
    between = ranked[len(best) : len(ranked) - len(worst)]
    others = np.random.default_rng(0).permutation(between)[:each].tolist()
    chosen = {"best": best, "worst": worst, "random": others}
    return {index: kind for kind, indices in chosen.items() for index in indices}


def save_cases(path: Path, cases: Sequence[Case]) -> None:
    records = [{name: getattr(case, name) for name in _PLAIN_FIELDS} for case in cases]
    arrays: dict[str, Any] = {"records": np.array(json.dumps(records).encode())}
    for number, case in enumerate(cases):
        arrays[f"images_{number}"] = np.stack(case.images)
        if case.attention is not None:
            arrays[f"attention_{number}"] = np.asarray(case.attention, np.float32)
    with atomic(path) as partial, partial.open("wb") as file:
        np.savez_compressed(file, **arrays)


def load_cases(path: Path) -> list[Case]:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
            return [
                Case(
                    **{name: record[name] for name in _PLAIN_FIELDS},
                    images=list(arrays[f"images_{number}"]),
                    attention=arrays.get(f"attention_{number}"),
                )
                for number, record in enumerate(json.loads(arrays["records"].item()))
            ]
    except (OSError, KeyError, TypeError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        advice = "Restore it, or evaluate with the data."
        raise InputError(f"{path}: is missing or damaged ({error}). {advice}") from error
