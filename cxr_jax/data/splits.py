"""Divides studies into training, validation and test parts that share no patient."""

import dataclasses
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from cxr_jax.base.messages import InputError, warn
from cxr_jax.base.storage import fingerprint
from cxr_jax.data.study import SPLITS, Study
from cxr_jax.data.tables.cells import id_key, short_id
from cxr_jax.data.tables.formats import naming, parse_json, read_text
from cxr_jax.data.xray.files import name_studies

TEST_SHARE = 0.2
VALIDATION_SHARE = 0.1  # of what the test part leaves
_SPELLINGS = {
    **dict.fromkeys(("train", "training", "trn"), "train"),
    **dict.fromkeys(("val", "valid", "validate", "validation", "dev", "development"), "val"),
    **dict.fromkeys(("test", "testing", "tst", "holdout"), "test"),
}

Parts = dict[str, list[Study]]
patient_key = id_key  # patients are compared as every id is


def split_studies(
    studies: Sequence[Study], *, split_file: Path | None, seed: int, use_official: bool = True
) -> tuple[Parts, Counter[str]]:
    """Splits by the split file, else the source's own split, else the seed.

    It also returns how many studies were left out, by reason.
    """
    _require_patients(studies)
    dropped: Counter[str] = Counter()
    if split_file:
        origin = str(split_file)
        listed = _listed_splits(split_file, {study.id for study in studies})
        parts = {name: [s for s in studies if listed.get(s.id) == name] for name in SPLITS}
        found = sum(map(len, parts.values()))
        dropped["not in the split file"] = len(studies) - found
        dropped["in the split file, but not usable in the data"] = len(listed) - found
    elif use_official and any(study.split for study in studies):
        origin = "the data's own split"
        parts = {name: [s for s in studies if s.split == name] for name in SPLITS}
        dropped["no split given"] = sum(study.split is None for study in studies)
        if parts["val"] and not parts["test"]:  # as in CheXpert Plus
            warn("The data's own split has no test part, so its validation part is tested on.")
            parts["val"], parts["test"] = [], parts["val"]
    else:
        origin = "the seeded split, which needs at least 3 patients"
        train, test = _hold_out(studies, TEST_SHARE, seed)
        parts = {"train": train, "val": [], "test": test}
    _refuse_leaks(parts, origin)
    if not (parts["val"] or split_file):
        parts["train"], parts["val"] = _hold_out(parts["train"], VALIDATION_SHARE, seed)
    if empty := [name for name, part in parts.items() if not part]:
        raise InputError(f"{origin}: no usable study falls in {empty[0]}. Give every part some.")
    return parts, +dropped


def split_fold(studies: Sequence[Study], folds: int, fold: int, seed: int) -> Parts:
    """Returns one fold's parts. Each patient is tested in one fold, whatever the source says."""
    _require_patients(studies)
    patients = _shuffled_patients(studies, seed)
    if len(patients) < 2 * folds:
        raise InputError(
            f"{folds} folds need at least {2 * folds} patients, not {len(patients)}. "
            "Lower data.folds."
        )
    others, test = _divide(studies, patients[fold::folds])
    train, val = _hold_out(others, VALIDATION_SHARE, seed)
    return {"train": train, "val": val, "test": test}


def by_stored_id(studies: Sequence[Study]) -> dict[str, Study]:
    """Returns the studies under every id that a stored run may know them by.

    A run that was made without its table's study column has a study for each image.
    """
    views = [(study, place) for study in studies for place in range(len(study.images))]
    names = name_studies([[study.images[place]] for study, place in views])
    found = {
        name: dataclasses.replace(
            study,
            images=study.images[place : place + 1],
            positions=study.positions[place : place + 1],
            boxes={} if place else study.boxes,
        )
        for name, (study, place) in zip(names, views, strict=True)
    }
    # A spreadsheet's 17.0 is now 17.
    return found | {f"{s.id}.0": s for s in studies} | {s.id: s for s in studies}


def split_name(spelling: str) -> str | None:
    """Returns the one of SPLITS that a word such as "Validate" or "test set" means."""
    return _SPELLINGS.get(re.sub(r"[^a-z0-9]", "", spelling.lower()).removesuffix("set"))


def read_split_file(path: Path) -> dict[str, list[dict[str, Any]]]:
    """Returns the entries of an R2Gen-style annotation file, under train, val and test."""
    with naming(path):
        content = parse_json(read_text(path))
    parts: dict[str, list[dict[str, Any]]] = {name: [] for name in SPLITS}
    for key, entries in content.items() if isinstance(content, dict) else ():
        if name := split_name(key):
            is_list = isinstance(entries, list) and all(isinstance(x, dict) for x in entries)
            if not (is_list and all(entry.get("id") is not None for entry in entries)):
                raise InputError(f'{path}: "{key}" must be a list of entries that have an "id"')
            parts[name] += entries
    if not any(parts.values()):
        raise InputError(f'{path}: it must have lists of studies under "train", "val" and "test"')
    return parts


def study_id(entry: Mapping[str, Any]) -> str:
    """Returns the study that an annotation entry belongs to, named as the sources name it."""
    if re.fullmatch(r"s?\d{8}", str(entry.get("study_id"))):  # MIMIC-CXR has an entry per image
        return "s" + str(entry["study_id"]).removeprefix("s")
    return short_id(str(entry["id"]).strip())


def _listed_splits(path: Path, ids: Collection[str]) -> dict[str, str]:
    """Returns each listed study's part, under the data's own spelling of its id."""
    counts = Counter(map(id_key, ids))
    spelling = {id_key(id_): id_ for id_ in ids if counts[id_key(id_)] == 1}
    listed: dict[str, str] = {}
    for name, entries in read_split_file(path).items():
        for given in map(study_id, entries):
            study = spelling.get(id_key(given), given)
            if listed.setdefault(study, name) != name:
                raise InputError(f"{path}: study {study} is in both {listed[study]} and {name}")
    return listed


def _shuffled_patients(studies: Sequence[Study], seed: int) -> list[str]:
    # A hash, unlike a generator, gives one order on every machine and library version.
    patients = {patient_key(study.patient) for study in studies}
    return sorted(patients, key=lambda name: fingerprint(seed, name.lstrip("0")))


def _hold_out(studies: Sequence[Study], share: float, seed: int) -> tuple[list[Study], list[Study]]:
    patients = _shuffled_patients(studies, seed)
    return _divide(studies, patients[: max(1, round(share * len(patients)))])


def _divide(studies: Sequence[Study], patients: Sequence[str]) -> tuple[list[Study], list[Study]]:
    held = set(patients)
    others = [study for study in studies if patient_key(study.patient) not in held]
    return others, [study for study in studies if patient_key(study.patient) in held]


def _require_patients(studies: Sequence[Study]) -> None:
    """Refuses studies with no patient, since no split of them, even their own, can be checked."""
    if unnamed := [study.no_patient for study in studies if study.no_patient]:
        raise InputError(
            f"{unnamed[0]}: no patient is named, for {len(unnamed):,} of {len(studies):,} studies, "
            "so one person could be both trained and tested on. Fill in a column 'patient' on "
            "every row. If no two studies are of one person, add "
            "--config.data.one_study_per_patient=true."
        )


def _refuse_leaks(parts: Parts, origin: str) -> None:
    side: dict[str, str] = {}
    for name, studies in parts.items():
        for study in studies:
            if (first := side.setdefault(patient_key(study.patient), name)) != name:
                raise InputError(
                    f"{origin}: patient {study.patient} is in both {first} and "
                    f"{name}, which would inflate the scores. Keep each patient in one part."
                )
