"""Reads what `compare` needs from a run, one of its evaluations, or its results on other data."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Float

from cxr_jax.base.errors import InputError
from cxr_jax.base.storage import fingerprint, read_json
from cxr_jax.data.datasets.registry import get_dataset
from cxr_jax.data.tables.cells import short_id
from cxr_jax.data.tables.rows import listing, read_table
from cxr_jax.data.xray.pixels import STANDARD
from cxr_jax.evaluation.scorer import Scorer
from cxr_jax.findings.labelers import RULES, Labeler
from cxr_jax.store import formats
from cxr_jax.store.scores import are_current
from cxr_jax.text.headings import is_headed, without_headings
from cxr_jax.text.protocols import Protocol
from cxr_jax.text.vocabulary import Vocabulary

MAIN = "test"  # the key of a run's first style, in its metrics
_PREPARATION = ("encoder.image_size", "data.equalize")
COSTS = ("parameters", "train_seconds")
# Settings that may differ between repeats of one experiment. The data behind a path is compared.
_INCIDENTAL = frozenset(
    {"seed", "data.source", "data.images", "data.split_file", "data.split_seed", "data.fold"}
    | {"decode.style", "decode.batch_size"}
)


class Record(NamedTuple):
    """A study, as split.json keeps it."""

    patient: str
    report: str
    labels: Mapping[str, bool] | None
    images: frozenset[str]  # a hash of each, as it was prepared for the encoder

    def digest(self, names: Sequence[str], tokens: Callable[[str], Any]) -> str:
        """Hashes its labels and its words. An unknown label is not the same as an absent one."""
        labels = [(self.labels or {}).get(name) for name in names]
        known = [None if label is None else bool(label) for label in labels]
        return fingerprint([known, tokens(without_headings(self.report))])


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class FinishedRun:
    """A folder of results, with the settings and the studies that they are of."""

    folder: Path
    home: Path  # the run that `folder` is an evaluation of, or else `folder` itself
    metrics: Mapping[str, Any]
    version: int  # of the format that its studies were stored in
    system: str
    settings: dict[str, Any]  # flat, without the incidental ones
    conditions: dict[str, str]  # what runs must share to be ranked, apart from their studies
    labeler: str  # the one that its stored scores are by
    protocol: Protocol
    finding_names: tuple[str, ...]
    studies: dict[str, Record]  # those that are scored, by `short_id`
    others: dict[str, Record]  # those of the split's other parts
    split: str  # a hash of the scored studies' ids

    @classmethod
    def load(cls, folder: Path, part: str = "test") -> Self:
        """Reads a folder whose studies of `part` are to be compared."""
        if not (folder / "metrics.json").is_file():
            cause = "it has no metrics.json" if folder.exists() else "it does not exist"
            raise InputError(f"{folder}: not a finished run, since {cause}")
        above = folder.resolve().parent
        home = above.parent if above.name == "evaluations" else folder
        home = folder if (folder / "config.json").exists() else home
        try:
            return cls._read(folder, home, part)
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise InputError(
                f"{folder}: metrics.json, config.json or split.json is damaged ({error!r})"
            ) from error

    @classmethod
    def _read(cls, folder: Path, home: Path, part: str) -> Self:
        metrics = read_json(folder / "metrics.json")
        formats.check_version(version := metrics["format_version"], folder)
        signature, external = metrics["signature"], metrics.get("external")
        if external:
            home = folder
            if not (folder / "split.json").exists():
                raise InputError(f"{folder}: has no split.json; repeat `evaluate --data` anew")
            # Without its settings, nothing says that another folder is a repeat of this one.
            settings = external.get("settings") or {"results": folder.resolve().name}
            identity = external.get("encoder_sha256", "")
        else:
            if not are_current(metrics, home):
                raise InputError(
                    f"{folder}: its scores are of an earlier model than the one in {home}; "
                    "finish training it, or score it again with `evaluate`"
                )
            header = formats.read_header(home / "config.json")
            settings, identity = formats.stored_settings(header), formats.encoder_identity(header)
            version = header["format_version"]

        names, split = tuple(metrics["finding_names"]), read_json(home / "split.json")
        if not split.get(part):
            raise InputError(f"{folder}: has no {part} studies")
        absent = dict.fromkeys(names, False) if version < 3 else {}  # what no label meant then
        parts = {name: _records(entries, absent) for name, entries in split.items()}
        studies, labeler = parts.pop(part), signature.get("labeler", 1)
        dataset = get_dataset(external["trained_on"] if external else metrics["dataset"])
        is_synthetic = metrics["synthetic"] and not external
        return cls(
            folder=folder,
            home=home,
            metrics=metrics,
            version=version,
            system=str(metrics["system"]),
            settings=_settings(settings, identity, metrics),
            conditions={
                "dataset": metrics["dataset"] + " (synthetic)" * is_synthetic,
                "protocol": signature["protocol"],
                "section": signature["section"],
            },
            labeler=labeler if isinstance(labeler, str) else f"{RULES}-{labeler}",
            protocol=dataset.protocol(signature["protocol"]),
            finding_names=names,
            studies=studies,
            others={id_: record for each in parts.values() for id_, record in each.items()},
            split=fingerprint(sorted(studies))[:8],
        )

    @property
    def folds(self) -> int:
        return 0 if "external" in self.metrics else self.settings["data.folds"]

    @property
    def styles(self) -> list[str]:
        return [MAIN, *self.metrics.get("styles", ())]

    @property
    def has_headings(self) -> bool:
        reports = (study.report for study in self.studies.values())
        return self.conditions["section"] == "both" and any(map(is_headed, reports))

    @property
    def preparation(self) -> list[Any]:
        """The settings that its images' hashes depend on, if they are known."""
        known = [self.settings[key] for key in _PREPARATION if key in self.settings]
        return known and [*known, self.settings.get("encoder.preparation") or STANDARD]

    def scored_truth(self, names: Sequence[str]) -> dict[str, str]:
        """Returns a hash of the labels and the references that each study is scored against."""
        tokens = functools.partial(self.protocol.references, vocabulary=self.vocabulary)
        return {id_: record.digest(names, tokens) for id_, record in self.studies.items()}

    def data_hash(self, names: Sequence[str]) -> str:
        """Returns a hash of all its studies, which folds and repeats on the same data share."""
        every = self.studies | self.others
        return fingerprint({k: x.digest(names, self.protocol.tokens) for k, x in every.items()})[:8]

    @functools.cached_property
    def vocabulary(self) -> Vocabulary:
        own = self.home / formats.OWN_VOCABULARY
        return Vocabulary.load(own if own.exists() else self.home / "vocabulary.json")

    def scorer(self, names: Sequence[str], labeler: Labeler, scores: Sequence[str] = ()) -> Scorer:
        patients, reports, labels, _ = zip(*self.studies.values(), strict=True)
        options: dict[str, Any] = {"patients": patients, "labeler": labeler, "scores": scores}
        options["section"] = self.conditions["section"]
        return Scorer(reports, labels, self.protocol, self.vocabulary, names, **options)

    def texts(self, style: str, ids: Sequence[str]) -> list[str]:
        file = "predictions.csv" if style == MAIN else f"predictions_{style}.csv"
        return self._columns(file, ["report"], ids)["report"]

    def controls(self, ids: Sequence[str] | None = None) -> dict[str, list[str]]:
        """Returns the texts of its first style's controls, for these studies or for all."""
        return self._columns("controls.csv", list(self.metrics["controls"]), ids)

    def probabilities(
        self, names: Sequence[str], ids: Sequence[str]
    ) -> Float[np.ndarray, "studies findings"] | None:
        if not (self.folder / "probabilities.csv").exists():
            return None
        try:
            return np.array([*self._columns("probabilities.csv", names, ids).values()], float).T
        except ValueError as error:
            raise InputError(f"{self.folder / 'probabilities.csv'}: damaged ({error})") from error

    def _columns(
        self, file: str, names: Sequence[str], ids: Sequence[str] | None
    ) -> dict[str, list[str]]:
        rows = {short_id(x["id"]): x for x in read_table(self.folder / file, ("id", *names))}
        if missing := [id_ for id_ in ids or () if id_ not in rows]:
            raise InputError(f"{self.folder / file}: test studies are missing: {listing(missing)}")
        return {name: [rows[id_][name] for id_ in ids or rows] for name in names}


def _records(entries: Sequence[Any], absent: Mapping[str, bool]) -> dict[str, Record]:
    return {
        short_id(entry["id"]): Record(
            patient=entry["patient"],
            report=entry["report"],
            labels=None if entry["labels"] is None else {**absent, **entry["labels"]},
            images=frozenset(entry.get("images", ())),
        )
        for entry in entries
    }


def _settings(stored: Mapping[str, Any], encoder: str, metrics: Any) -> dict[str, Any]:
    """Returns the settings that say what a run is, rather than where its inputs lay."""
    settings = dict(stored)
    for results in metrics, *(metrics[style] for style in metrics.get("styles", ())):
        decoding = results.get("signature", {}).get("decoding", {})  # `evaluate` may change it
        settings |= {f"decode.{key}": value for key, value in decoding.items()}
    settings["encoder.weights"] = "+".join(digest[:8] for digest in encoder.split("+"))
    for key in settings.keys() & {"model.weights", "train.init_from", "data.extra"}:
        settings[key] = ",".join(Path(path).name for path in (settings[key] or "").split(","))
    if extra := metrics.get("extra"):
        settings["data.extra"] += f"@{fingerprint([x['split_hash'] for x in extra.values()])[:6]}"
    settings["data.labeler"] = settings.get("data.labeler", RULES).partition(":")[0]
    if settings.get("precision") == "auto":  # format 1 did not record what it became
        settings["precision"] = "float32"
    return {key: value for key, value in settings.items() if key not in _INCIDENTAL}
