"""Finds files in folders and tables, names studies after them, and reads them ahead."""

import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

# Other titles that a table's `image` column goes by.
IMAGE_COLUMNS = ("image_path", "image_file", "path", "file", "file_path", "file_name", "images")


def walk(folder: Path) -> Iterator[Path]:
    """Yields every file in a fixed order, but for what systems leave (.DS_Store, __MACOSX).

    Links are followed, since large data is often linked into place. A folder that cannot be
    listed is yielded like a file, so that whoever reads it learns why.
    """
    visited = set()

    def visit(folder: Path) -> Iterator[Path]:
        if (real := os.path.realpath(folder)) in visited:
            return
        visited.add(real)
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except OSError:
            yield folder
            return
        for entry in entries:
            if not entry.name.startswith(".") and entry.name != "__MACOSX":
                path = folder / entry.name
                yield from visit(path) if os.path.isdir(entry) else [path]  # noqa: PTH112

    return visit(folder)


def table_path(table: Path, cell: str) -> Path:
    """Returns the file that a cell names, relative to its table, with either kind of slash."""
    path = table.parent / os.path.expanduser(cell.strip('"').replace("\\", "/"))  # noqa: PTH111
    return Path(os.path.realpath(path.parent), path.name)


def name_studies(groups: Sequence[Sequence[Path]], taken: Iterable[str] = ()) -> list[str]:
    """Returns an id for each group: its files' stems, and as much path as tells groups apart.

    Ids differ in more than letter case, since they go on to name files.
    """
    stems = ["+".join(map(_stem, files)) for files in groups]
    clashes: dict[str, list[Path]] = {}
    for stem, files in zip(stems, groups, strict=True):
        clashes.setdefault(stem.casefold(), []).append(files[0].absolute())
    roots = {s: os.path.commonpath([p.parent for p in paths]) for s, paths in clashes.items()}
    used, names = {name.casefold() for name in taken}, []
    lone = {stem for stem, paths in clashes.items() if len(paths) == 1} - used
    used |= lone  # a stem that clashes with nothing is never taken from its owner
    for stem, files in zip(stems, groups, strict=True):
        if stem.casefold() in lone:
            names.append(stem)
            continue
        base = stem
        if len(clashes[stem.casefold()]) > 1:
            *folders, file_name = files[0].absolute().relative_to(roots[stem.casefold()]).parts
            base = "_".join([*folders, stem]) if folders else file_name
        numbered = itertools.chain([base], (f"{base}-{n}" for n in itertools.count(2)))
        names.append(next(name for name in numbered if name.casefold() not in used))
        used.add(names[-1].casefold())
    return names


def _stem(path: Path) -> str:
    return path.name if path.suffix[1:].isdigit() else path.stem  # IMG.0001 has no suffix
