"""A dataset made ready for training: split, with its features cached and its vocabulary."""

import dataclasses
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from cxr_jax.console import say
from cxr_jax.data.pipeline import Part
from cxr_jax.data.prepare import prepare
from cxr_jax.data.sources import read_source
from cxr_jax.data.splits import split_studies
from cxr_jax.errors import InputError
from cxr_jax.models.encoder import Encoder
from cxr_jax.text.protocols import get_protocol
from cxr_jax.text.vocabulary import SPECIALS, Vocabulary


@dataclasses.dataclass(frozen=True, kw_only=True)
class Corpus:
    train: Part
    val: Part
    test: Part
    vocabulary: Vocabulary

    def records(self) -> dict[str, list[dict[str, Any]]]:
        """The split as a run folder keeps it: enough to score again, and to notice other data."""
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


def load_corpus(data: ConfigDict, encoder: Encoder, dtype: Any) -> Corpus:
    protocol = get_protocol(data.protocol, data.dataset)
    collection = read_source(data.dataset, data.source, data.section, phantoms=data.phantoms)
    splits, left_out = split_studies(
        collection.studies,
        split_file=Path(data.split_file) if data.split_file else None,
        seed=data.split_seed,
        # The paper drew its own splits of IU X-Ray.
        use_official=(data.protocol, data.dataset) != ("paper", "iu_xray"),
    )
    studies = [study for part in splits.values() for study in part]
    store, keys = prepare(studies, encoder, dtype)

    slots, parts = max(map(len, keys.values())), {}
    for name, part in splits.items():
        readable = [study for study in part if keys[study.id]]
        left_out["no readable image"] += len(part) - len(readable)
        if not readable:
            raise InputError(f"{data.source}: no study of the {name} part has a readable image")
        parts[name] = Part(readable, [keys[study.id] for study in readable], store, slots)
    _say_counts(parts, collection.dropped + left_out)

    reports: Sequence[str] = [study.report for study in parts["train"].studies]
    vocabulary = Vocabulary.build(map(protocol.tokens, reports), protocol.min_count)
    if len(vocabulary) == len(SPECIALS):
        raise InputError(f"{data.source}: no training word occurs {protocol.min_count} times")
    return Corpus(vocabulary=vocabulary, **parts)


def _say_counts(parts: dict[str, Part], dropped: Counter[str]) -> None:
    sizes = ", ".join(f"{len(part):,} {name}" for name, part in parts.items())
    say(f"Kept {sum(map(len, parts.values())):,} studies ({sizes}); dropped {dropped.total():,}")
    for reason, count in dropped.most_common():
        say(f"  {count:,}: {reason}")
