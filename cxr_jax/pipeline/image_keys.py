"""What reading the studies' images found: the key of each, and which are unreadable or blank."""

import dataclasses
from collections.abc import Iterable, Mapping
from pathlib import Path

from cxr_jax.data.study import Study


class ImageKeys(dict[str, list[str]]):
    """For each study's id, the keys of its readable images."""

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
        """The key of each readable image, by its place in `study.images`."""
        places = [i for i, path in enumerate(study.images) if path not in self.unreadable]
        return dict(zip(places, self[study.id], strict=True))

    def narrow(self, study: Study, keep_blank: bool) -> tuple[Study, list[str]]:
        """The study with only its usable images, and their keys."""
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
