"""Makes the parts of a dataset from its studies, less those with no usable image."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from cxr_jax.base.messages import InputError, say, warn
from cxr_jax.data.splits import Parts
from cxr_jax.data.study import Study
from cxr_jax.data.tables.rows import listing
from cxr_jax.pipeline.part import Part, Reader


class ImageKeys(dict[str, list[str]]):
    """Maps each study's id to the keys of its readable images."""

    def __init__(
        self,
        keys: Mapping[str, list[str]] | None = None,
        unreadable: Iterable[Path] = (),
        blank: Iterable[str] = (),
    ) -> None:
        super().__init__(keys or {})
        self.unreadable, self.blank = set(unreadable), set(blank)

    def add(self, other: "ImageKeys") -> None:
        self.update(other)
        self.unreadable |= other.unreadable
        self.blank |= other.blank

    def readable(self, study: Study) -> dict[int, str]:
        """Returns the key of each readable image, by its place in `study.images`."""
        places = [i for i, path in enumerate(study.images) if path not in self.unreadable]
        return dict(zip(places, self[study.id], strict=True))

    def narrow(self, study: Study, keep_blank: bool) -> tuple[Study, list[str]]:
        """Returns the study with only its usable images, and their keys."""
        kept = {i: k for i, k in self.readable(study).items() if keep_blank or k not in self.blank}
        if not len(kept) == len(study.images) == len(study.positions):
            positions = study.positions or ("",) * len(study.images)
            study = dataclasses.replace(
                study,
                images=tuple(study.images[i] for i in kept),
                positions=tuple(positions[i] for i in kept),
                boxes=study.boxes if 0 in kept else {},
            )
        return study, list(kept.values())


# `prepare.prepare`, with all but its studies bound.
Prepare = Callable[[Sequence[Study]], tuple[Reader, ImageKeys]]
Keyed = Sequence[tuple[Study, list[str]]]  # each study with the keys of its images


@dataclasses.dataclass(frozen=True, kw_only=True)
class Corpus:
    """The three parts of a dataset, with their features cached."""

    train: Part
    val: Part
    test: Part

    def records(self) -> dict[str, list[dict[str, Any]]]:
        """Returns what split.json holds: enough to score again, and to notice other data."""
        parts = {"train": self.train, "val": self.val, "test": self.test}
        return {
            name: [
                {
                    "id": s.id,
                    "patient": s.patient,
                    "report": s.report,
                    "labels": s.labels,
                    "images": keys,
                }
                for s, keys in zip(part.studies, part.keys, strict=True)
            ]
            for name, part in parts.items()
        }


def make_corpus(
    splits: Parts, dropped: Counter[str], prepare: Prepare, keep_twins: bool = False
) -> Corpus:
    """Encodes the parts. `dropped` counts, by reason, the studies that were left out before.

    `keep_twins` keeps the repeated and the blank pictures that a stored run began with.
    """
    read, index = prepare([study for part in splits.values() for study in part])
    usable, dropped = {}, dropped.copy()
    for name, part in splits.items():
        unreadable = sum(not index[study.id] for study in part)
        narrowed = (index.narrow(study, keep_blank=keep_twins) for study in part)
        usable[name] = [(study, keys) for study, keys in narrowed if keys]
        dropped["no readable image"] += unreadable
        dropped["its images are blank"] += len(part) - len(usable[name]) - unreadable
    twins = set[str]() if keep_twins else _twins(usable)
    dropped["has the same picture as a held-out study"] = len(twins)
    slots = max((len(keys) for pairs in usable.values() for _, keys in pairs), default=1)
    parts = {}
    for name, pairs in usable.items():
        if not (kept := [(study, keys) for study, keys in pairs if study.id not in twins]):
            raise InputError(
                f"no study of the {name} part has a readable image of its own that is not blank"
            )
        parts[name] = _part(kept, read, slots)
    _say_counts(parts, +dropped)
    return Corpus(**parts)


def make_part(studies: Sequence[Study], dropped: Counter[str], prepare: Prepare) -> Part:
    """Encodes all of a source, to test on. A study whose images are all blank keeps them."""
    read, index = prepare(studies)
    kept = [
        index.narrow(study, keep_blank=index.blank.issuperset(index[study.id]))
        for study in studies
        if index[study.id]
    ]
    if not kept:
        raise InputError("no study has a readable image")
    part = _part(kept, read, max(len(keys) for _, keys in kept))
    _say_counts({"test": part}, dropped + Counter({"no readable image": len(studies) - len(kept)}))
    return part


def _part(kept: Keyed, read: Reader, slots: int) -> Part:
    return Part([study for study, _ in kept], [keys for _, keys in kept], read, slots)


def _twins(parts: Mapping[str, Keyed]) -> set[str]:
    """Returns the studies that have a picture of a part that is held out from theirs."""
    held_out: dict[str, str] = {}
    twins = {}
    for name in "test", "val", "train":
        for study, keys in parts[name]:
            if others := [held_out[key] for key in keys if key in held_out]:
                twins[study.id] = others[0]
        held_out |= {key: s.id for s, keys in parts[name] if s.id not in twins for key in keys}
    if twins:
        pairs = [f"{study} (as {other})" for study, other in twins.items()]
        warn(f"left out, for the same picture as a validation or test study: {listing(pairs)}")
    return set(twins)


def _say_counts(parts: dict[str, Part], dropped: Counter[str]) -> None:
    sizes = ", ".join(f"{len(part):,} {name}" for name, part in parts.items())
    say(f"Kept {sum(map(len, parts.values())):,} studies ({sizes}); dropped {dropped.total():,}")
    for reason, count in dropped.most_common():
        say(f"  {count:,}: {reason}")
