"""Scores runs and other models' files again on their test studies, with paired tests.

Every row is scored from its texts by one scorer, so no stored score has to be trusted to compare.
"""

import dataclasses
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from cxr_jax.base.console import progress, say
from cxr_jax.base.errors import InputError
from cxr_jax.data.splits import read_split_file
from cxr_jax.data.tables.cells import short_id
from cxr_jax.evaluation.controls import CONTROLS, blind_controls, shuffled_order
from cxr_jax.evaluation.matching import check_columns, match
from cxr_jax.evaluation.measures import BUILT_IN
from cxr_jax.evaluation.named_scores import chosen_scores
from cxr_jax.evaluation.probability_scores import auc, mean_of_known
from cxr_jax.evaluation.report_files import read_report_file
from cxr_jax.evaluation.resampling import Tally, paired_test, total
from cxr_jax.evaluation.scorer import Scorer
from cxr_jax.evaluation.verdict import ASPECTS, BLIND, beats_blind
from cxr_jax.findings.labelers import CHEXBERT, Labeler, get_labeler
from cxr_jax.reporting.compare.finished_run import COSTS, MAIN, FinishedRun
from cxr_jax.reporting.compare.groups import Runs, group, shared_findings

Figures = Mapping[str, float]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Row:
    """The scores of one system or control."""

    name: str
    runs: int
    mean: dict[str, float]
    spread: dict[str, float]  # standard deviation over runs; empty for one run
    is_control: bool = False
    # Each score's difference from the first row, and its p.
    paired: dict[str, dict[str, float]] = dataclasses.field(default_factory=dict)
    wins: frozenset[str] | None = None  # where every run beats its blind controls, if tested


@dataclasses.dataclass(frozen=True, kw_only=True)
class Comparison:
    """A table's rows, before they are given a format."""

    rows: list[Row]
    conditions: dict[str, str]  # dataset, protocol, section, split and labeler
    custom: dict[str, str]  # the labels of named scores and of plugins', by name
    ranked_by: str | None = None  # on validation, the score that the rows are sorted by


def averaged(name: str, figures: Sequence[Figures], is_control: bool = False) -> Row:
    """Returns a row with the mean and the spread of each score that every run has."""
    shared = [key for key in figures[0] if all(key in each for each in figures)]
    values = {key: [each[key] for each in figures] for key in shared}
    return Row(
        name=f"control: {name.lower()}" if is_control else name,
        runs=len(figures),
        mean={key: float(np.mean(each)) for key, each in values.items()},
        spread={k: float(np.std(each, ddof=1)) for k, each in values.items() if len(figures) > 1},
        is_control=is_control,
    )


def numbers(stored: Mapping[str, object], keys: Sequence[str]) -> dict[str, float]:
    """Returns those of some stored figures that have a value."""
    return {key: float(x) for key in keys if isinstance(x := stored.get(key), int | float)}


def describe_splits(runs: Sequence[FinishedRun], part: str) -> str:
    count = len({run.split for run in runs})
    sizes = "/".join(map(str, sorted({len(run.studies) for run in runs})))
    return f"{f'{count} splits' if count > 1 else 'one split'} of {sizes} {part} studies"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Entry:
    """What one run, file or control wrote for the studies of one split."""

    split: str
    texts: Sequence[str]
    figures: Mapping[str, float]  # those that cannot be worked out from the texts
    controls: Mapping[str, "Entry"] = dataclasses.field(default_factory=dict)


def compare_runs(
    paths: Sequence[Path],
    *,
    labeler: str = "",
    scores: Sequence[str] = (),
    prediction_column: str | None = None,
    id_column: str | None = None,
) -> Comparison:
    """Scores the systems in the order given, and tests each row against the first."""
    reader, chosen = get_labeler(labeler), chosen_scores(scores)
    runs = load_runs([path for path in paths if not path.is_file()], "test")
    files = [path for path in paths if path.is_file()]
    if not reader.name.startswith(CHEXBERT) and any(r.labeler.startswith(CHEXBERT) for r in runs):
        say("Findings are read by the rules here. For CheXbert's scores, add --labeler=chexbert.")
    names = shared_findings(runs)
    styles = group(runs, names)
    bench = _Bench(runs, names, reader, scores)

    systems = {name: [bench.of_run(r, style) for r in rs] for name, (style, rs) in styles.items()}
    for file, name in _names(files, taken=list(systems)).items():
        entries = {name: [bench.of_file(file, prediction_column, id_column)]}
        systems = entries | systems if file == paths[0] else systems | entries
    rows = bench.rows(systems)

    split = describe_splits(runs, "test")
    if folds := runs[0].folds:
        split = f"{len(bench.scorers)} of {folds} folds pooled, {len(bench.patients)} test studies"
    custom = {k: v for run in runs for k, v in run.metrics.get("custom_scores", {}).items()}
    further = [key for key in rows[0].mean if key not in BUILT_IN]
    for score in chosen:
        custom |= {key: score.label_of(key) for key in further if key.startswith(score.name)}
    conditions = runs[0].conditions | {"split": split, "labeler": reader.name}
    return Comparison(rows=rows, conditions=conditions, custom=custom)


def load_runs(folders: Sequence[Path], part: str) -> list[FinishedRun]:
    if not folders:
        raise InputError(
            "name a run as well, whose test studies the files are scored on; `score` takes any "
            "references"
        )
    if repeated := [f for f, n in Counter(f.resolve() for f in folders).items() if n > 1]:
        raise InputError(f"{repeated[0]} is given twice")
    return [FinishedRun.load(folder, part) for folder in folders]


def _names(files: Sequence[Path], taken: Sequence[str]) -> dict[Path, str]:
    """Names each file's row by its stem, or by its path where that would say too little."""
    uses = Counter([*taken, "predictions", *(file.stem for file in files)])
    return {file: file.stem if uses[file.stem] == 1 else str(file) for file in files}


class _Bench:
    """One scorer for each split, with the studies in the order of the first run on it."""

    def __init__(
        self, runs: Runs, names: Sequence[str], labeler: Labeler, scores: Sequence[str]
    ) -> None:
        # A run with headings goes first, since only its scorer takes every heading out.
        ranked = sorted(runs, key=lambda run: not run.has_headings)
        self._runs = {run.split: run for run in reversed(ranked)}
        self._ids = {split: list(run.studies) for split, run in self._runs.items()}
        self.scorers = {k: run.scorer(names, labeler, scores) for k, run in self._runs.items()}
        self.patients = {k: x.patient for run in runs for k, x in run.studies.items()}
        if runs[0].folds and sum(map(len, self._ids.values())) > len(self.patients):
            raise InputError("cannot pool folds that overlap; train them all on the same data")
        self._is_pooled, self._pool = bool(runs[0].folds), self.scorers[runs[0].split].pool
        self._tallies: dict[tuple[str, ...], Tally] = {}

    def of_run(self, run: FinishedRun, style: str) -> Entry:
        scorer, ids = self.scorers[run.split], self._ids[run.split]
        texts, stored = run.texts(style, ids), run.controls(ids)
        results = run.metrics if style == MAIN else run.metrics[style]
        custom = list(run.metrics.get("custom_scores", ()))
        # A stored `everything` may assert other findings, and `shuffled` is of the first style.
        fresh = blind_controls(texts, scorer.names, None, scorer.patients)
        renewed = stored.keys() & fresh.keys() - ({"shuffled"} if style == MAIN else set())
        stored |= {name: list(fresh[name]) for name in renewed}
        figures = {name: numbers(results["controls"].get(name, {}), custom) for name in stored}
        own = numbers(run.metrics[style], custom) | numbers(run.metrics, COSTS)
        if (probabilities := run.probabilities(scorer.names, ids)) is not None:
            own |= _mean_auc(scorer, probabilities)
            order = shuffled_order(len(ids), scorer.patients)
            figures["shuffled"] |= _mean_auc(scorer, probabilities[order])
        controls = {k: Entry(split=run.split, texts=stored[k], figures=figures[k]) for k in stored}
        return Entry(split=run.split, texts=texts, figures=own, controls=controls)

    def of_file(self, file: Path, column: str | None, id_column: str | None) -> Entry:
        """Reads another model's predictions, and adds the controls of the runs' training part."""
        (split, run), *others = self._runs.items()
        if others:
            raise InputError(f"{file}: a file is scored on one split, and these runs have several")
        written = read_report_file(file, "prediction", column=column, id_column=id_column)
        true = read_report_file(run.home / "split.json", "reference")
        parts, section = read_split_file(run.home / "split.json"), run.conditions["section"]
        matched = match(written, true, parts, usual_section=section, id_column=id_column)
        if not column:
            check_columns(matched, written)
        by_id = dict(zip(map(short_id, matched.ids), matched.predictions, strict=True))
        ids = self._ids[split]
        if by_id.keys() != set(ids):
            raise InputError(f"{file}: its studies are not the test studies of {run.folder}")
        scorer, texts = self.scorers[split], [by_id[id_] for id_ in ids]
        stored = {**run.controls(ids), **blind_controls(texts, scorer.names, None, scorer.patients)}
        controls = {name: Entry(split=split, texts=x, figures={}) for name, x in stored.items()}
        return Entry(split=split, texts=texts, figures={}, controls=controls)

    def rows(self, systems: Mapping[str, Sequence[Entry]]) -> list[Row]:
        first = next(iter(systems.values()))
        contestants = [(name, entries, False) for name, entries in systems.items()] + [
            (label, [entry.controls[name] for entry in first], True)
            for name, label in CONTROLS.items()
            if all(name in entry.controls for entry in first)
        ]
        rows: list[Row] = []
        baseline: Tally = {}
        for name, entries, is_control in progress(contestants, "Scoring", delay=5):
            tallies = [
                self._tally(x) | self.scorers[x.split].custom_tally(x.texts) for x in entries
            ]
            figures = [
                {**entry.figures, **self.scorers[entry.split].point_scores(entry.texts, tally)}
                for entry, tally in zip(entries, tallies, strict=True)
            ]
            row = averaged(name, figures, is_control)
            tally = self._merged(entries, tallies)
            baseline = baseline or tally
            if self._is_pooled:  # every study is tested once, so all of them make one test set
                row.mean.update({k: float(x) for k, x in self._pool(total(tally)).items()})
            if rows:
                row.paired.update(
                    paired_test(tally, baseline, self._pool, [*self.patients.values()])
                )
            wins = None if is_control else frozenset.intersection(*map(self._wins, entries))
            rows.append(dataclasses.replace(row, wins=wins))
        return rows

    def _tally(self, entry: Entry) -> dict[str, np.ndarray]:
        """Returns the counts of the built-in scores. Runs share most of their controls."""
        if (key := (entry.split, *entry.texts)) not in self._tallies:
            self._tallies[key] = self.scorers[entry.split].per_study(entry.texts)
        return dict(self._tallies[key])

    def _merged(self, entries: Sequence[Entry], tallies: Sequence[Tally]) -> Tally:
        """Returns each study's counts, averaged over seeds and added over the splits that test it.

        A study that several splits test is thus swapped as one, and is not new evidence each time.
        """
        place = {id_: index for index, id_ in enumerate(self.patients)}
        seeds = len(entries) / len(self.scorers)
        merged: dict[str, np.ndarray] = {}
        for entry, tally in zip(entries, tallies, strict=True):
            places = [place[id_] for id_ in self._ids[entry.split]]
            for name, counts in tally.items():
                sums = merged.setdefault(name, np.zeros((len(place), *counts.shape[1:])))
                np.add.at(sums, places, counts / seeds)
        return merged

    def _wins(self, entry: Entry) -> frozenset[str]:
        scorer, tally = self.scorers[entry.split], self._tally(entry)
        paired = {
            name: paired_test(tally, self._tally(control), scorer.pool, scorer.patients)
            for name, control in entry.controls.items()
            if name in BLIND
        }
        tested = [score for score in ASPECTS if all(score in each for each in paired.values())]
        return frozenset(ASPECTS[score][0] for score in tested if beats_blind(paired, score))


def _mean_auc(scorer: Scorer, probabilities: np.ndarray) -> dict[str, float]:
    mean = mean_of_known(map(auc, scorer.truth_table.T, probabilities.T))
    return {} if mean is None else {"mean_auc": mean}
