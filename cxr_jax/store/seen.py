"""seen.json: salted hashes of the patients and pictures that a model has learnt from.

They let another user keep those out of a test. The same check, tried on every short id, recovers
the ids, so the hashes slow a search down but do not prevent it.
"""

import hashlib
import secrets
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from cxr_jax.base.console import warn
from cxr_jax.base.errors import InputError
from cxr_jax.base.storage import read_json, write_json
from cxr_jax.data.splits import patient_key
from cxr_jax.pipeline.part import Part
from cxr_jax.store.folder import RunFolder

FILE = "seen.json"
# Record numbers are few enough to guess, so each guess is made to cost. Pictures are not.
PATIENT_ROUNDS = 1000
UNNAMED = "of study "  # how a patient who has no id starts. Another source's may be named alike

Identity = tuple[str, Sequence[str]]  # a study's patient, and the keys of its pictures


class Seen(NamedTuple):
    """Of one run. A fine-tuned model has one for each run that it descends from."""

    salt: str
    hashes: Sequence[str]

    @classmethod
    def of(cls, studies: Iterable[Identity]) -> "Seen":
        salt = secrets.token_hex(16)
        names = {name for study in studies for name in _names(study)}
        return cls(salt, sorted(_hash(salt, *name) for name in names))


def identities(*parts: Part) -> list[Identity]:
    pairs = (pair for part in parts for pair in zip(part.studies, part.keys, strict=True))
    return [(study.patient, keys) for study, keys in pairs]


def were_seen(lineage: Sequence[Seen], studies: Sequence[Identity]) -> list[bool]:
    names, found = {name for study in studies for name in _names(study)}, set()
    for salt, hashes in lineage:
        known = set(hashes)
        found |= {name for name in names if _hash(salt, *name) in known}
    return [not found.isdisjoint(_names(study)) for study in studies]


def write_seen(folder: RunFolder, lineage: Sequence[Seen]) -> None:
    write_json(folder.path / FILE, [each._asdict() for each in lineage])


def read_seen(folder: RunFolder, visited: Sequence[Path] = ()) -> list[Seen]:
    """A run of an earlier format has no such file, but its split says the same."""
    if (file := folder.path / FILE).exists():
        try:
            return [Seen(str(x["salt"]), list(map(str, x["hashes"]))) for x in read_json(file)]
        except (KeyError, TypeError) as error:
            raise InputError(f"{file}: damaged ({error!r})") from error
    if not folder.has_begun:
        warn(f"{folder.path}: does not record whom it learnt from, so that cannot be checked")
        return []
    split, first = folder.split(), folder.header()["config"]["train"].get("init_from")
    own = Seen.of((entry["patient"], entry["images"]) for entry in split["train"] + split["val"])
    if not first or folder.path in visited:
        return [own]
    return [own, *read_seen(RunFolder(Path(first)), [*visited, folder.path])]


def _names(study: Identity) -> list[tuple[str, int]]:
    patient, pictures = study
    named = [] if patient.startswith(UNNAMED) else [(patient_key(patient), PATIENT_ROUNDS)]
    return named + [(key, 1) for key in pictures]


def _hash(salt: str, name: str, rounds: int) -> str:
    text = name.encode(errors="surrogateescape")
    return hashlib.pbkdf2_hmac("sha256", text, salt.encode(), rounds, dklen=8).hex()
