"""Reads finished runs, groups the repeats of each experiment, and refuses runs that are unlike."""

import dataclasses
import functools
import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from cxr_jax.base.messages import InputError, say, warn
from cxr_jax.base.storage import fingerprint, read_json
from cxr_jax.data.datasets.registry import get_dataset
from cxr_jax.data.tables.cells import short_id
from cxr_jax.data.tables.rows import listing, read_table
from cxr_jax.data.xray.pixels import STANDARD
from cxr_jax.evaluation.scorer import Scorer
from cxr_jax.findings.labelers import RULES, Labeler
from cxr_jax.store import formats
from cxr_jax.store.scores import are_current
from cxr_jax.text.headings import without_headings
from cxr_jax.text.protocols import Protocol
from cxr_jax.text.vocabulary import Vocabulary

MAIN = "test"  # the key of a run's first style, in its metrics
# Settings that may differ between repeats of one experiment. The data behind a path is compared.
_INCIDENTAL = frozenset(
    {"seed", "data.source", "data.images", "data.split_file", "data.split_seed", "data.fold"}
    | {
        "data.one_study_per_patient",
        "train.checkpoint_minutes",
        "decode.style",
        "decode.batch_size",
    }
)
_PREPARATION = ("encoder.image_size", "data.equalize", "encoder.preparation")


class Record(NamedTuple):
    """A study, as split.json keeps it."""

    patient: str
    report: str
    labels: Mapping[str, bool]
    images: frozenset[str]  # a hash of each, as it was prepared for the encoder


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Run:
    """A folder of results, with the settings and the studies that they are of."""

    folder: Path
    home: Path  # the run that `folder` is an evaluation of, or else `folder` itself
    metrics: Mapping[str, Any]
    version: int  # of the format that its studies were stored in
    settings: dict[str, Any]  # flat, without the incidental ones
    conditions: dict[str, str]  # what runs must share to be ranked, apart from their studies
    protocol: Protocol
    folds: int
    studies: dict[str, Record]  # those that are scored, by `short_id`
    others: dict[str, Record]  # those of the split's other parts
    split: str  # a hash of the scored studies' ids

    @functools.cached_property
    def vocabulary(self) -> Vocabulary:
        own = self.home / formats.OWN_VOCABULARY
        return Vocabulary.load(own if own.exists() else self.home / "vocabulary.json")

    def scorer(self, names: Sequence[str], labeler: Labeler, scores: Sequence[str] = ()) -> Scorer:
        patients, reports, labels, _ = zip(*self.studies.values(), strict=True)
        options: dict[str, Any] = {"patients": patients, "labeler": labeler, "scores": scores}
        options["section"] = self.conditions["section"]
        return Scorer(reports, labels, self.protocol, self.vocabulary, names, **options)

    def columns(self, file: str, names: Sequence[str], ids: Sequence[str]) -> dict[str, list[str]]:
        """Reads columns of one of its tables, in the order of `ids`, or else in its own."""
        rows = {short_id(x["id"]): x for x in read_table(self.folder / file, ("id", *names))}
        if missing := [id_ for id_ in ids if id_ not in rows]:
            raise InputError(f"{self.folder / file}: test studies are missing: {listing(missing)}")
        return {name: [rows[id_][name] for id_ in ids or rows] for name in names}


def read_runs(folders: Sequence[Path], part: str) -> tuple[list[Run], list[str]]:
    """Returns the runs, and the findings that all have. A mean over others would not compare."""
    if repeated := [f for f, n in Counter(f.resolve() for f in folders).items() if n > 1]:
        raise InputError(f"{repeated[0]} is given twice. Name each run once.")
    runs = []
    for folder in folders:
        if not (folder / "metrics.json").is_file():
            cause = "it has no metrics.json" if folder.exists() else "it does not exist"
            raise InputError(f"{folder}: this is not a finished run, since {cause}.")
        try:
            runs.append(_read_run(folder, part))
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise InputError(
                f"{folder}: metrics.json, config.json or split.json is damaged ({error!r})"
            ) from error
    uses = Counter(name for run in runs for name in run.metrics["finding_names"])
    if not (names := [name for name in uses if uses[name] == len(runs)]):
        raise InputError("cannot rank runs whose findings differ: no finding is common to all")
    if others := [name for name in uses if name not in names]:
        say(f"Not every run was scored on these findings, so they are left out: {listing(others)}")
    _check_conditions(runs)
    _check_studies(runs, names)
    return runs, names


def group(runs: Sequence[Run], names: Sequence[str]) -> dict[str, tuple[str, list[Run]]]:
    """Returns each row's style and runs, by its name. Every system's first style comes first."""
    groups, splits = _repeats(runs, names), {run.split for run in runs}
    styles = {run: [MAIN, *run.metrics.get("styles", ())] for run in runs}
    rows = {}
    for style in dict.fromkeys(itertools.chain(*styles.values())):
        for name, repeats in groups.items():
            having = [run for run in repeats if style in styles[run]]
            counts = {sum(run.split == split for run in having) for split in splits}
            if having and len(counts) == 1:
                rows[name if style == MAIN else f"{name} ({style})"] = style, having
            elif style == MAIN:
                raise InputError(
                    f"cannot rank runs whose split differs: {name} has more runs on one split "
                    "than on another. Give it as many on each of the splits that any system has."
                )
    return rows


def _read_run(folder: Path, part: str) -> Run:
    metrics, above = read_json(folder / "metrics.json"), folder.resolve().parent
    formats.check_version(version := metrics["format_version"], folder)
    signature, external = metrics["signature"], metrics.get("external")
    is_evaluation = above.name == "evaluations" and not (folder / "config.json").exists()
    home = above.parent if is_evaluation and not external else folder
    if external:
        # Without its settings, nothing says that another folder is a repeat of this one.
        settings = external.get("settings") or {"results": folder.resolve().name}
        encoder = external.get("encoder_sha256", "")
    elif are_current(metrics, home):
        header = formats.read_header(home / "config.json")
        settings, encoder = formats.stored_settings(header), formats.encoder_identity(header)
        version = header["format_version"]
    else:
        raise InputError(
            f"{folder}: its scores are of an earlier model than the one in {home}. "
            "Finish training it, or score it again with `evaluate`."
        )

    split = read_json(home / "split.json") if (home / "split.json").exists() else {}
    if not split.get(part):
        raise InputError(f"{folder}: it lists no {part} studies in a split.json. Score it again.")
    # Before format 3, a finding that a study's labels did not name was absent.
    absent = dict.fromkeys(metrics["finding_names"], False) if version < 3 else {}
    studies = _records(split.pop(part), absent)
    dataset = get_dataset(external["trained_on"] if external else metrics["dataset"])
    return Run(
        folder=folder,
        home=home,
        metrics=metrics,
        version=version,
        settings=_settings(settings, encoder, metrics),
        conditions={
            "dataset": metrics["dataset"]
            + " (synthetic)" * (metrics["synthetic"] and not external),
            "protocol": signature["protocol"],
            "section": signature["section"],
        },
        protocol=dataset.protocol(signature["protocol"]),
        folds=0 if external else settings["data.folds"],
        studies=studies,
        others=_records([*itertools.chain(*split.values())], absent),
        split=fingerprint(sorted(studies))[:8],
    )


def _records(entries: Sequence[Any], absent: Mapping[str, bool]) -> dict[str, Record]:
    return {
        short_id(entry["id"]): Record(
            patient=entry["patient"],
            report=entry["report"],
            labels={} if entry["labels"] is None else {**absent, **entry["labels"]},
            images=frozenset(entry.get("images", ())),
        )
        for entry in entries
    }


def _settings(stored: Mapping[str, Any], encoder: str, metrics: Any) -> dict[str, Any]:
    """Returns the settings that say what a run is, rather than where its inputs lay."""
    settings = {**stored, "system": metrics["system"]}
    for results in metrics, *(metrics[style] for style in metrics.get("styles", ())):
        decoding = results.get("signature", {}).get("decoding", {})  # `evaluate` may change it
        settings |= {f"decode.{key}": value for key, value in decoding.items()}
    settings["encoder.weights"] = "+".join(digest[:8] for digest in encoder.split("+"))
    settings["encoder.preparation"] = settings.get("encoder.preparation") or STANDARD
    for key in settings.keys() & {"model.weights", "train.init_from", "data.extra"}:
        settings[key] = ",".join(Path(path).name for path in (settings[key] or "").split(","))
    if extra := metrics.get("extra"):
        settings["data.extra"] += f"@{fingerprint([x['split_hash'] for x in extra.values()])[:6]}"
    settings["data.labeler"] = settings.get("data.labeler", RULES).partition(":")[0]
    if not (settings.get("encoder.finetune_blocks") or settings.get("encoder.lora_rank")):
        settings["classifier.epochs"] = 0  # of tuning, which a frozen encoder has none of
    if settings.get("precision") == "auto":  # format 1 did not record what it became
        settings["precision"] = "float32"
    return {key: value for key, value in settings.items() if key not in _INCIDENTAL}


def _check_conditions(runs: Sequence[Run]) -> None:
    def conditions(run: Run) -> dict[str, str]:
        split = "" if run.protocol.resplits or run.folds else run.split
        return run.conditions | {"number of folds": str(run.folds), "split": split}

    for run in runs:
        for what, value in conditions(runs[0]).items():
            if value != (other := conditions(run)[what]):
                raise InputError(
                    f"cannot rank runs whose {what} differs: {runs[0].folder} has {value}, and "
                    f"{run.folder} has {other}. Compare them in separate tables."
                )


def _check_studies(runs: Sequence[Run], names: Sequence[str]) -> None:
    """Refuses runs that have other labels, references or images for a study that both score."""

    @functools.cache
    def truth(run: Run, id_: str) -> tuple[object, ...]:
        _, report, labels, _ = run.studies[id_]
        references = run.protocol.references(without_headings(report), run.vocabulary)
        return references, *map(labels.get, names)

    unmatched = []
    for one, other in itertools.combinations(runs, 2):
        if one.split != other.split:
            continue
        ours, theirs = ([run.settings.get(key) for key in _PREPARATION] for run in (one, other))
        images = {k: (x.images, other.studies[k].images) for k, x in one.studies.items()}
        # An image's hash is of its prepared pixels, so it compares only within one preparation.
        if not ((ours[0] and ours == theirs) or any(a & b for a, b in images.values())):
            images, unmatched = {}, [one.folder, other.folder]
        exact = one.version == other.version  # releases may choose other views of one study
        differing = {
            "truth differs": [k for k in one.studies if truth(one, k) != truth(other, k)],
            "images differ": [k for k, (a, b) in images.items() if a != b and (exact or not a & b)],
        }
        for what, ids in differing.items():
            if ids:
                where = f"{one.folder} and {other.folder} disagree on {listing(ids, 3)}"
                raise InputError(f"cannot rank runs whose {what}: {where}")
    if unmatched:
        say("{} and {} prepare images differently, so those were not matched.".format(*unmatched))


def _repeats(runs: Sequence[Run], names: Sequence[str]) -> dict[str, list[Run]]:
    """Groups runs under their system and whatever sets them apart from its other runs."""

    def data_hash(run: Run) -> str:  # of all its studies, so that folds share it
        contents = {
            id_: [run.protocol.tokens(without_headings(x.report)), *map(x.labels.get, names)]
            for id_, x in (run.studies | run.others).items()
        }
        return fingerprint(contents)[:8]

    settings = {run: run.settings | {"data": data_hash(run)} for run in runs}
    groups: dict[str, list[Run]] = {}
    for run, own in settings.items():
        namesakes = [each for each in settings.values() if each["system"] == own["system"]]
        differing = [
            f"{key}={own.get(key)}"
            for key in sorted(set().union(*namesakes))
            if len({str(each.get(key)) for each in namesakes}) > 1
        ]
        repeats = groups.setdefault(" ".join([own["system"], *differing]), [])
        if twins := [other for other in repeats if other.home.samefile(run.home)]:
            say(f"{run.folder} has the model and the settings of {twins[0].folder}; one is used.")
            continue
        for twin in repeats:
            if (twin.metrics["seed"], twin.split) == (run.metrics["seed"], run.split):
                warn(f"{twin.folder} and {run.folder} differ at most in paths; both are averaged")
        repeats.append(run)
    return groups
