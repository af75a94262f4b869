"""Reads R2Gen's layout of either dataset: `annotation.json`, with `images/` beside it."""

from collections.abc import Iterator
from pathlib import Path

from cxr_jax.base.messages import InputError
from cxr_jax.data.splits import read_split_file, study_id
from cxr_jax.data.study import Study


def read(annotation: Path, section: str) -> Iterator[Study]:
    """Lists the studies of an annotation file, with its split."""
    if section != "findings":
        raise InputError(
            f"{annotation}: R2Gen's layout holds findings only, not {section!r}. Use the dataset's "
            "own layout, or --config.data.section=findings."
        )
    folder = annotation.parent / "images"
    studies: dict[str, Study] = {}
    for split, entries in read_split_file(annotation).items():
        for entry in entries:
            name, report, paths = study_id(entry), entry.get("report"), entry.get("image_path")
            paths = [paths] if isinstance(paths, str) else paths
            if not (isinstance(report, str) and isinstance(paths, list)):
                raise InputError(f'{annotation}: {name} needs a "report" and an "image_path".')
            earlier = studies.get(name)  # MIMIC-CXR has an entry for each image of a study
            if earlier and earlier.split != split:
                raise InputError(f"{annotation}: {name} is in both {earlier.split} and {split}")
            files = [*(earlier.images if earlier else ()), *(folder / str(path) for path in paths)]
            images = tuple(dict.fromkeys(files))
            studies[name] = Study(
                id=name,
                patient=f"p{entry['subject_id']}" if "subject_id" in entry else name,
                images=images,
                positions=("",) * len(images),
                report=report.strip(),
                split=split,
            )
    return iter(studies.values())
