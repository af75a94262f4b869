"""Reads the JSON of ReXrank, the field's leaderboard: an object with a study under each id."""

import dataclasses
from pathlib import Path
from typing import Any

from cxr_jax.base.messages import InputError
from cxr_jax.data.tables.formats import naming, parse_json, read_text

PREDICTION = "model_prediction"  # the key that a submission adds to each study
_OWN_KEYS = {"key_image_path", "frontal_lateral", "section_findings", "section_impression"}


@dataclasses.dataclass(frozen=True)
class RexrankFile:
    """The studies of one of ReXrank's files."""

    path: Path
    studies: dict[str, dict[str, Any]]  # as they are in the file

    def text(self, id_: str, key: str) -> str:
        """Returns a study's text, or "" if it has none, which the file may mark with NaN."""
        value = self.studies[id_].get(key)
        return value.strip() if isinstance(value, str) else ""

    def context(self, id_: str) -> str:
        """Returns why the study was asked for, with the patient's age and sex."""
        return self.text(id_, "context")

    def images(self, root: Path | None = None) -> dict[str, dict[Path, str]]:
        """Returns each study's files, the key image first, under `root` or beside this file."""
        return {id_: self._views(id_, root or self.path.parent) for id_ in self.studies}

    def _views(self, id_: str, root: Path) -> dict[Path, str]:
        study, key_image = self.studies[id_], self.text(id_, "key_image_path")
        names = _as_list(study.get("image_path")) or _as_list(key_image)
        if not names or not all(name and isinstance(name, str) for name in names):
            raise InputError(f"{self.path}: study {id_[:60]} needs a list of files as image_path")
        if len(views := _as_list(study.get("frontal_lateral"))) != len(names):
            views = [""] * len(names)
        pairs = sorted(zip(names, views, strict=True), key=lambda pair: pair[0] != key_image)
        return {root / name: view if isinstance(view, str) else "" for name, view in pairs}


def read_rexrank(path: Path) -> RexrankFile | None:
    """Reads one of ReXrank's files, or returns None for a table of another kind."""
    if not path.name.lower().endswith((".json", ".json.gz")):
        return None
    with naming(path):
        studies = parse_json(read_text(path))
    if not isinstance(studies, dict) or not all(isinstance(x, dict) for x in studies.values()):
        return None
    is_rexrank = any(
        study.keys() & _OWN_KEYS or isinstance(study.get("image_path"), list)
        for study in studies.values()
    )
    return RexrankFile(path, studies) if is_rexrank else None


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if value and isinstance(value, str) else []
