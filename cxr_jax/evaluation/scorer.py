"""Scores predictions for one set of studies: words, findings, variety, and against controls."""

import functools
import itertools
import sys
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from cxr_jax import __version__
from cxr_jax.base.messages import InputError, warn
from cxr_jax.base.storage import fingerprint
from cxr_jax.data.tables.cells import short_id
from cxr_jax.evaluation import finding_scores, resampling
from cxr_jax.evaluation.controls import every_finding, verdict
from cxr_jax.evaluation.custom_scores import CustomScore, Values, ordinary
from cxr_jax.evaluation.finding_scores import Labels, finding_counts, ratio, read_truth, stated
from cxr_jax.evaluation.named_scores import chosen_scores
from cxr_jax.evaluation.resampling import Patients, Sums, Tally, total
from cxr_jax.evaluation.text_scores import ORDERS, bleu
from cxr_jax.findings.consistency import contradictions, repeats
from cxr_jax.findings.labelers import CHEXBERT, Labeler, Rules
from cxr_jax.findings.names import GROUPS, OBSERVATIONS
from cxr_jax.text.headings import HEADINGS, is_headed, split_headed, without_headings
from cxr_jax.text.protocols import Protocol, R2Gen
from cxr_jax.text.vocabulary import SPECIALS, Vocabulary

_APART = ("bleu_", "rouge_l", "cider", "finding_f1", "chexbert_")  # how a section's scores start
_CHUNK = 2048  # texts, whose sentences all fit in the caches that the rules keep
# What else stands beside the scores, in a run's results or in the output of `score`.
_RESERVED = frozenset(
    {"studies", "patients", "reports", "distinct", "commonest_share", "truth", "findings"}
    | {"intervals", "controls", "paired", "verdict", "signature", "custom_scores", "groups"}
    | {"mean_auc", "mean_auc_interval", "calibration"}
)


class Scorer:
    """Scores any predictions for the studies whose raw references are `reports`.

    Wording is scored on the studies that have a reference. `scores` names further scores, which are
    computed with those of plugins. If `section` is `both`, headings are not scored, and `evaluate`
    also scores each section alone, under names such as `bleu_4_impression`.
    """

    def __init__(
        self,
        reports: Sequence[str],
        labels: Labels,
        protocol: Protocol,
        vocabulary: Vocabulary,
        names: Sequence[str] = GROUPS,
        *,
        patients: Patients = None,
        labeler: Labeler | None = None,
        scores: Sequence[str] | None = (),  # None leaves out even those of plugins
        section: str = "",
    ) -> None:
        self._has_both = section == "both"
        self._headed = reports if self._has_both and any(map(is_headed, reports)) else ()
        reports = list(map(without_headings, reports)) if self._headed else reports
        self.reports, self.protocol, self.names = reports, protocol, tuple(names)
        # Under a protocol that drops the colon, a decoder writes its headings without one.
        self._bare = bool(self._headed) and ":" not in protocol.tokens("Findings: none.")
        self.patients, self.labeler = patients, labeler or Rules()
        self._vocabulary = vocabulary
        self._tokens = functools.cache(lambda text: (*map(sys.intern, protocol.candidate(text)),))
        self._has_report = np.array([bool(report.strip()) for report in reports], bool)
        self.has_reports = bool(self._has_report.any())
        self._custom = chosen_scores(scores) if self.has_reports and scores is not None else []
        if scores and not self.has_reports:
            warn(f"no study has a reference, so these scores are left out: {', '.join(scores)}")
        self.truth_table, self.truth_source = read_truth(reports, labels, names, self.labeler)
        self.truth = [frozenset(itertools.compress(names, row)) for row in self.truth_table == 1]

    @functools.cached_property
    def references(self) -> list[list[list[str]]]:
        """Returns each study's references, as the protocol's tokens."""
        if isinstance(self.protocol, R2Gen) and len(self._vocabulary) <= len(SPECIALS):
            return list(map(self.protocol.targets, self.reports))  # no word is known to be rare
        return [self.protocol.references(report, self._vocabulary) for report in self.reports]

    def scores(self, predictions: Sequence[str]) -> dict[str, float]:
        """Returns every built-in score, without intervals."""
        return self.point_scores(predictions, self.per_study(predictions))

    def point_scores(self, predictions: Sequence[str], tally: Tally) -> dict[str, float]:
        """Returns the scores of a tally, and how varied its predictions are."""
        uses = Counter(map(self._tokens, self._joint(predictions)))
        return {
            "studies": len(predictions),
            **{name: float(score) for name, score in self.pool(total(tally)).items()},
            "distinct": len(uses),
            "commonest_share": max(uses.values()) / len(predictions),
        }

    def evaluate(
        self, predictions: Sequence[str], controls: Mapping[str, Sequence[str]]
    ) -> dict[str, Any]:
        """Returns the model's and each control's scores, intervals, paired tests and a verdict."""
        written = [predictions, *controls.values()]
        tallies = self._tallies(list(map(self._joint, written)))
        taken = _RESERVED | self.pool(total(tallies[0])).keys()
        described, labels = [], []
        for texts, tally in zip(written, tallies, strict=True):
            tally |= self.custom_tally(texts)
            custom, own = self._custom_scores(texts, total(tally), taken)
            labels.append(own)
            if odd := own.keys() ^ labels[0].keys():
                raise InputError(f"a score must give {min(odd)} for the model and every control")
            described.append(custom | self._describe(texts, tally))
        intervals = resampling.intervals(tallies, self.pool, self.patients)
        test, *rest = (x | {"intervals": y} for x, y in zip(described, intervals, strict=True))
        tests = resampling.paired_tests(tallies[0], tallies[1:], self.pool, self.patients)
        others = dict(zip(controls, rest, strict=True))
        paired = dict(zip(controls, tests, strict=True))
        result: dict[str, Any] = {"test": test, "controls": others, "paired": paired}
        for name in HEADINGS if self._headed else ():
            _add_section(result, self._evaluate_section(name, predictions, controls), name)
        result["verdict"] = verdict(test, others, paired)
        return result | ({"custom_scores": labels[0]} if labels[0] else {})

    def per_study(self, predictions: Sequence[str]) -> dict[str, np.ndarray]:
        """Returns a row of counts for each study. `pool` turns their sums into scores."""
        return self._tallies([self._joint(predictions)])[0]

    def custom_tally(self, predictions: Sequence[str]) -> dict[str, np.ndarray]:
        """Returns the rows of named scores and plugins', which are too slow for every epoch."""
        return {
            f"{score.name}:{key}": self._for_all_studies(rows)
            for score in self._custom
            if score.per_study
            for key, rows in self._compute(score, predictions).items()
        }

    def pool(self, sums: Sums) -> dict[str, np.ndarray]:
        """Turns sums of a tally's rows into scores."""
        scores: dict[str, np.ndarray] = {}
        if self.has_reports:
            bleus = bleu(sums["bleu"], self.protocol.nltk_bleu)
            scores |= {f"bleu_{order + 1}": bleus[..., order] for order in range(ORDERS)}
            scores |= {name: ratio(sums[name], sums["reports"]) for name in ("rouge_l", "cider")}
        scores |= {
            "contradiction_share": sums["contradicts"] / sums["studies"],
            "repeat_share": sums["repeats"] / sums["studies"],
            **finding_scores.finding_scores(self.names, sums["findings"]),
            "abnormal_as_normal": ratio(sums["called_normal"], sums["abnormal"]),
            "normal_as_abnormal": ratio(sums["called_abnormal"], sums["normal"]),
        }
        if "chexbert" in sums:
            scores |= finding_scores.chexbert_scores(sums["chexbert"])
        for score in self._custom:
            scores |= {score.name_of(key): x for key, x in _pooled(score, sums).items()}
        return scores

    def _evaluate_section(
        self, name: str, predictions: Sequence[str], controls: Mapping[str, Sequence[str]]
    ) -> dict[str, Any]:
        """Scores one section alone, against the findings that it states itself."""
        place, everything = HEADINGS.index(name), every_finding(self.names)

        def cut(texts: Sequence[str]) -> list[str]:  # that control stands for each section
            return [x if x == everything else split_headed(x, self._bare)[place] for x in texts]

        reports = [split_headed(report)[place] for report in self._headed]
        options: dict[str, Any] = {
            "patients": self.patients,
            "labeler": self.labeler,
            "scores": None,
        }
        labels = [None] * len(reports)
        scorer = Scorer(reports, labels, self.protocol, self._vocabulary, self.names, **options)
        others = {control: cut(texts) for control, texts in controls.items()}
        return scorer.evaluate(cut(predictions), others) if scorer.has_reports else {}

    def _joint(self, texts: Sequence[str]) -> Sequence[str]:
        return [without_headings(text, self._bare) for text in texts] if self._has_both else texts

    def _tallies(self, systems: Sequence[Sequence[str]]) -> list[dict[str, np.ndarray]]:
        """Returns `per_study` for each system. A text that several share is read once."""
        distinct, read = list(dict.fromkeys(itertools.chain(*systems))), {}
        for start in range(0, len(distinct), _CHUNK):
            chunk = distinct[start : start + _CHUNK]
            for text, said in zip(chunk, stated(self.labeler, chunk, self.names), strict=True):
                read[text] = said & bool(self._tokens(text)), *_faults(text)
        tallies = []
        for texts, wording in zip(systems, self._wording(systems), strict=True):
            said, contradicts, repeated = map(
                np.array, zip(*map(read.__getitem__, texts), strict=True)
            )
            tally = {"studies": np.ones(len(texts)), "reports": self._has_report, **wording}
            tally |= {"contradicts": contradicts, "repeats": repeated}
            tally |= finding_counts(self.names, self.truth_table, said)
            if self.has_reports and self.labeler.name.startswith(CHEXBERT):
                # As in papers, the truth here is CheXbert's reading of the reference.
                ours, true = (
                    stated(self.labeler, self._reported(x), OBSERVATIONS)
                    for x in (texts, self.reports)
                )
                tally["chexbert"] = self._for_all_studies(np.stack([ours & true, ours, true], 1))
            tallies.append({name: np.array(counts, float) for name, counts in tally.items()})
        return tallies

    def _wording(self, systems: Sequence[Sequence[str]]) -> list[dict[str, np.ndarray]]:
        from cxr_jax.evaluation.wording import wording_counts  # prediction needs no SciPy

        if not self.has_reports:
            return [{"rouge_l": np.zeros(len(texts))} for texts in systems]
        tokens = [list(map(self._tokens, self._reported(texts))) for texts in systems]
        counts = wording_counts(tokens, self._reported(self.references), self.protocol.nltk_bleu)
        return [{name: self._for_all_studies(x) for name, x in each.items()} for each in counts]

    def _reported(self, items: Sequence[Any]) -> list[Any]:
        """Returns the items of the studies that have a report."""
        return [item for item, has in zip(items, self._has_report, strict=True) if has]

    def _for_all_studies(self, rows: np.ndarray) -> np.ndarray:
        """Undoes `_reported`, with zeros for the other studies."""
        table = np.zeros((len(self.reports), *rows.shape[1:]))
        table[self._has_report] = rows
        return table

    def _compute(self, score: CustomScore, predictions: Sequence[str]) -> Values:
        ours = self._reported(self._joint(predictions))
        if score.on_tokens:
            tokens = list(map(self.protocol.candidate, ours))
            return score.compute(tokens, self._reported(self.references))
        theirs = self._reported(self.reports)
        return score.compute(list(map(ordinary, ours)), list(map(ordinary, theirs)))

    def _custom_scores(
        self, predictions: Sequence[str], sums: Sums, taken: frozenset[str]
    ) -> tuple[dict[str, float], dict[str, str]]:
        """Returns the values of the named scores and of plugins', and the label of each."""
        values, labels = {}, {}
        for score in self._custom:
            own = _pooled(score, sums) or self._compute(score, predictions)
            for key, value in own.items():
                name = score.name_of(key)
                if name in taken or name in values:
                    raise InputError(f"a plugin's score cannot be named {name}, as another is")
                values[name], labels[name] = float(value), score.label_of(name)
        return values, labels

    def _describe(self, predictions: Sequence[str], tally: Tally) -> dict[str, Any]:
        counts, known = tally["findings"].sum(0), (~np.isnan(self.truth_table)).sum(0)
        columns = {"support": counts[2].astype(int), "predicted": counts[1].astype(int)}
        columns |= finding_scores.rates(counts) | {"known": known}
        return self.point_scores(predictions, tally) | {
            "patients": int(resampling.patient_numbers(len(predictions), self.patients).max()) + 1,
            "reports": int(self._has_report.sum()),
            "truth": self.truth_source,
            "findings": {
                name: {key: column[index].item() for key, column in columns.items()}
                for index, name in enumerate(self.names)
            },
        }


def signature(
    protocol: Protocol,
    section: str,
    test_ids: Iterable[str],
    decoding: Mapping[str, Any],
    *,
    dataset: str,
    truth: str,
    labeler: Labeler,
) -> dict[str, Any]:
    """Records what a score depends on besides the model. Its `text` is to be quoted beside one."""
    split_hash = fingerprint(sorted(map(short_id, test_ids)))[:8]
    settings = ",".join(f"{key}={decoding[key]}" for key in sorted(decoding)) or "unknown"
    what = {"dataset": dataset, "protocol": protocol.name, "section": section}
    how = {"truth": truth, "labeler": labeler.name, "uncertain": "positive"}
    parts = what | {"split": split_hash, "decoding": settings} | how | {"cxr-jax": __version__}
    record = what | {"split_hash": split_hash, "decoding": dict(decoding)} | how
    return record | {"version": __version__, "text": " | ".join(map(":".join, parts.items()))}


@functools.lru_cache(8192)  # models repeat themselves, from epoch to epoch too
def _faults(prediction: str) -> tuple[bool, bool]:
    """Returns whether a text contradicts itself, and whether it repeats a sentence."""
    return bool(contradictions(prediction)), bool(repeats(prediction))


def _pooled(score: CustomScore, sums: Sums) -> Values:
    """Returns a custom score's values from its part of the sums, if they have one."""
    own = {key.partition(":")[2]: x for key, x in sums.items() if key.startswith(f"{score.name}:")}
    return score.pooled(own, sums["reports"]) if own else {}


def _add_section(result: dict[str, Any], own: Mapping[str, Any], section: str) -> None:
    """Copies a section's scores into the whole reports' result, at every depth."""
    for key, value in own.items():
        if key.startswith(_APART):
            result[f"{key}_{section}"] = value
        elif isinstance(value, dict) and key != "findings":
            _add_section(result[key], value, section)
