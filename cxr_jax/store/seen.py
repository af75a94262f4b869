"""Records, in seen.json, salted hashes of the pictures and patients that a model has learnt from.

They keep those studies out of a later test. A patient's id is short enough to guess, and then no
hash hides it, so the hashes of private patients are listed apart and never leave the run folder.
"""

import hashlib
import re
import secrets
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from cxr_jax.base.messages import InputError, say, warn
from cxr_jax.base.storage import read_json, write_json
from cxr_jax.data.datasets.custom.studies import layout
from cxr_jax.data.splits import patient_key
from cxr_jax.data.study import UNNAMED
from cxr_jax.pipeline.part import Part
from cxr_jax.store.folder import RunFolder
from cxr_jax.store.formats.hashes import public_patients, upgrade

FILE = "seen.json"
PATIENT_ROUNDS = 1000  # of PBKDF2, where a picture's key has one
# The public datasets, and how each spells a patient. Private data is often put into the layout of
# one of them, so a source is public only if all of its patients are spelled that way.
PUBLIC = {
    "iu_xray": r"CXR[1-3]?\d{1,3}(_(\d_)?IM-\d+)?",
    "chestx_ray14": r"nih-([12]?\d{1,4}|30[0-8]\d\d)",
    "chexpert": r"patient[0-6]\d{4}",
    "mimic_cxr": r"p1\d{7}",
    "phantoms": r"phantom-\d+",
}

Identity = tuple[str, Sequence[str]]  # a study's patient, and the keys of its pictures


class Seen(NamedTuple):
    """The hashes of one run or calibration. A model has one for each that it descends from."""

    salt: str
    hashes: Sequence[str]  # of pictures, and of the patients of public datasets
    private: Sequence[str] | None  # all other hashes; None where an export has dropped some

    @classmethod
    def of(cls, studies: Iterable[Identity], kind: str = "") -> "Seen":
        """Hashes the studies of one source, which is private unless `kind` names a public one."""
        studies, salt = list(studies), secrets.token_hex(16)
        patients = {patient for patient, _ in studies if not patient.startswith(UNNAMED)}
        is_public = kind in PUBLIC and all(re.fullmatch(PUBLIC[kind], x) for x in patients)
        named = {_hash(salt, patient_key(patient), PATIENT_ROUNDS) for patient in patients}
        pictures = {_hash(salt, key, 1) for _, keys in studies for key in keys}
        if is_public:
            return cls(salt, sorted(pictures | named), [])
        return cls(salt, sorted(pictures), sorted(named))


def identities(*parts: Part) -> list[Identity]:
    """Returns the patient and the pictures' keys of each study."""
    pairs = (pair for part in parts for pair in zip(part.studies, part.keys, strict=True))
    return [(study.patient, keys) for study, keys in pairs]


def source_kind(dataset: str, source: str | None) -> str:
    """Returns the kind of a run's own data, since ChestX-ray14 and CheXpert arrive as `custom`."""
    if dataset == "custom" and source and Path(source).exists():
        return layout(Path(source))
    return dataset


def were_seen(lineage: Sequence[Seen], studies: Sequence[Identity]) -> list[bool]:
    """Returns, for each study, whether the model has learnt from its patient or a picture of it."""
    names, found = {name for study in studies for name in _names(study)}, set()
    for salt, hashes, private in lineage:
        if known := {*hashes, *(private or ())}:
            found |= {name for name in names if _hash(salt, *name) in known}
    return [not found.isdisjoint(_names(study)) for study in studies]


def write_seen(folder: RunFolder, lineage: Sequence[Seen]) -> None:
    write_json(folder.path / FILE, [each._asdict() for each in lineage])


def read_seen(folder: RunFolder) -> list[Seen]:
    """Returns what a model has learnt from, and warns if that is not known in full."""
    lineage = _lineage(folder)
    if not any(each.hashes or each.private for each in lineage):
        warn(f"{folder.path}: does not record whom it learnt from, so that cannot be checked.")
    elif any(each.private is None for each in lineage):
        warn(
            f"{folder.path}: does not record its private patients, so another picture of one of "
            "them cannot be recognised. Leave those patients out yourself, or use the run folder."
        )
    return lineage


def publishable(source: RunFolder, also: Sequence[Seen] = ()) -> list[Seen]:
    """Returns the hashes that an export of `source` may hold: none of a private patient."""
    lineage, public = _lineage(source), public_patients(source)
    if source.header()["format_version"] < 4 and any(each.private for each in lineage):
        say(
            f"{source.path}: was written by an earlier release, so only the hashes that are known "
            "to be of a picture or of a public dataset's patient are kept."
        )
    kept = []
    for seen, candidates in [*((x, []) for x in also), *((x, public) for x in lineage)]:
        if private := set(seen.private or ()):
            found = private & {_hash(seen.salt, patient_key(x), PATIENT_ROUNDS) for x in candidates}
            seen = Seen(seen.salt, sorted({*seen.hashes, *found}), None)
        kept.append(seen)
    return kept


def _lineage(folder: RunFolder) -> list[Seen]:
    file, version = folder.path / FILE, folder.header()["format_version"]
    try:
        records = read_json(file) if file.exists() else []
        if version < 4:
            records = upgrade(folder, records, _hash_split)
        return [
            Seen(str(x["salt"]), [*map(str, x["hashes"])], x["private"] and [*x["private"]])
            for x in records
        ]
    except (KeyError, TypeError) as error:
        raise InputError(f"{file}: damaged ({error!r})") from error


def _hash_split(run: RunFolder) -> dict[str, Any]:
    split, data = run.split(), run.header()["config"]["data"]
    studies = ((entry["patient"], entry["images"]) for entry in split["train"] + split["val"])
    return Seen.of(studies, source_kind(data["dataset"], data.get("source")))._asdict()


def _names(study: Identity) -> list[tuple[str, int]]:
    patient, pictures = study
    named = [] if patient.startswith(UNNAMED) else [(patient_key(patient), PATIENT_ROUNDS)]
    return named + [(key, 1) for key in pictures]


def _hash(salt: str, name: str, rounds: int) -> str:
    text = name.encode(errors="surrogateescape")
    return hashlib.pbkdf2_hmac("sha256", text, salt.encode(), rounds, dklen=8).hex()
