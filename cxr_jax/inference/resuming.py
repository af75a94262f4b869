"""Sorts the studies of a folder that `predict` has written to: which stay, and which are done."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from cxr_jax.base.console import progress
from cxr_jax.base.storage import file_sha256, fingerprint
from cxr_jax.data.context import NO_CONTEXT, Context
from cxr_jax.inference.output_folder import TABLE, Finished, OutputFolder


def resume(
    folder: OutputFolder,
    settings: str,
    extras: Collection[str],
    found: Mapping[str, Sequence[Path]],
    contexts: Mapping[str, Context],
) -> tuple[dict[str, Finished], list[str]]:
    """The earlier studies that stay in the table, and the ids of the studies to do.

    Refuses if an earlier result would be lost, unless the folder may be overwritten.
    """
    kept, done = {}, set()
    earlier = folder.studies if folder.settings == settings else {}
    for id_, study in progress(earlier.items(), "Checking earlier results", delay=2, leave=False):
        before, now = study["images"], image_hashes(found.get(id_, ()))
        dropped = set(study["extras"]).difference(extras)
        if "keep_ids" in dropped or (dropped and folder.overwrite):
            continue
        same_context = study.get("context", "") == context_hash(contexts.get(id_, NO_CONTEXT))
        if _includes(now, before, study["whole"]) and (same_context or not study["whole"]):
            kept[id_] = study
            has_all = set(extras) <= set(study["extras"]) and all(map(folder.owns, study["files"]))
            if now == before and same_context and has_all:
                done.add(id_)
        elif not folder.overwrite and (folder.path / TABLE).exists() and _is_gone(before, now):
            kept[id_] = study  # it could not be made again
            done.add(id_)

    if not folder.overwrite and (folder.settings != settings or len(kept) < len(earlier)):
        for name in filter(folder.owns, [TABLE, *folder.own_files()]):
            cause = (
                "came from other images, another indication or prior study, another model, "
                "other settings or another release"
            )
            raise folder.refusal(name, cause)
    return kept, [id_ for id_ in found if id_ not in done]


def image_hashes(files: Iterable[Path]) -> dict[str, str]:
    """By absolute path. A file that cannot be read is left out: reading its study says why."""
    hashes = {}
    for file in files:
        try:
            hashes[str(file.absolute())] = file_sha256(file)
        except OSError:
            continue
    return hashes


def context_hash(context: Context) -> str:
    files = image_hashes(Path(str(file)) for file in context.prior_images)
    texts = context.indication, context.prior_report
    return fingerprint(texts, sorted(files.values())) if context.kinds else ""


def _includes(now: Mapping[str, str], before: Mapping[str, str], whole: bool) -> bool:
    """The same images, wherever they now are. A study that lacked a view may have gained it."""
    new, old = set(now.values()), set(before.values())
    return new == old if whole else new >= old


def _is_gone(before: Mapping[str, str], now: Mapping[str, str]) -> bool:
    """Whether some of a study's files have been removed, and none has come in their place."""
    return now.items() <= before.items() and not all(Path(file).exists() for file in before)
