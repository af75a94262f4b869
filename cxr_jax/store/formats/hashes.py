"""Reads whom a model of formats 1 to 3 learnt from, as the records of today's seen.json.

Formats 1 and 2 have no such file. Format 3 has one list for pictures and patients, which cannot be
told apart, so all of it counts as private unless it can be worked out again from what is public.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from cxr_jax.store.folder import RunFolder

Record = dict[str, Any]


def upgrade(
    run: RunFolder,
    stored: Sequence[Record],
    hash_split: Callable[[RunFolder], Record],
    visited: Sequence[Path] = (),
) -> list[Record]:
    """Returns the records of a run or an export. A run's own studies are hashed anew."""
    records = [{"salt": x["salt"], "hashes": [], "private": x["hashes"]} for x in stored]
    if not run.has_begun:
        return records
    config = run.header()["config"]
    if records:  # the first adds only the further sources to what the split says
        return [hash_split(run), *(records if config["data"].get("extra") else records[1:])]
    first = RunFolder(Path(config["train"].get("init_from") or run.path))
    if first.path in (run.path, *visited):
        return [hash_split(run)]
    if not first.has_begun:
        return [hash_split(run), {"salt": "", "hashes": [], "private": None}]
    return [hash_split(run), *upgrade(first, (), hash_split, [*visited, run.path])]


def public_patients(run: RunFolder) -> list[str]:
    """Returns the ids to look for in format 3's lists: IU X-Ray's and ChestX-ray14's.

    A model of other data gets none, since a private patient might be numbered alike.
    """
    header = run.header()
    if header["format_version"] != 3 or header["config"]["data"]["dataset"] != "iu_xray":
        return []
    return [*(f"CXR{n}" for n in range(1, 4000)), *(f"nih-{n}" for n in range(1, 30806))]
