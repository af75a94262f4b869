"""Scores predictions for one set of studies: words, findings, variety, and against controls."""

import functools
import itertools
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cxr_jax.base.console import warn
from cxr_jax.base.errors import InputError
from cxr_jax.evaluation.controls import every_finding
from cxr_jax.evaluation.custom_scores import CustomScore, Values, ordinary
from cxr_jax.evaluation.finding_scores import (
    chexbert_scores,
    finding_counts,
    finding_scores,
    finding_table,
    five_scores,
    ratio,
)
from cxr_jax.evaluation.named_scores import chosen_scores
from cxr_jax.evaluation.resampling import (
    Patients,
    Tally,
    intervals,
    paired_tests,
    patient_numbers,
    total,
)
from cxr_jax.evaluation.text_scores import ORDERS, bleu
from cxr_jax.evaluation.truth import Labels, as_table, read_truth
from cxr_jax.evaluation.verdict import verdict
from cxr_jax.findings.consistency import contradictions, repeats
from cxr_jax.findings.labelers import CHEXBERT, Labeler, Rules, asserted_by
from cxr_jax.findings.names import GROUPS, OBSERVATIONS
from cxr_jax.text.headings import HEADINGS, is_headed, split_headed, without_headings
from cxr_jax.text.protocols import Protocol, R2Gen
from cxr_jax.text.vocabulary import SPECIALS, Vocabulary

_CUSTOM = "custom:"  # then a score's name, a colon, and the key of one of its values
_APART = ("bleu_", "rouge_l", "cider", "finding_f1", "chexbert_")  # how a section's scores start
_CHUNK = 2048  # texts, whose sentences all fit in the caches that the rules keep
_COUNTS = ("hits", "predicted", "support")
# What else stands beside the scores, in a run's results or in the output of `score`.
_RESERVED = frozenset(
    {"studies", "patients", "reports", "distinct", "commonest_share", "truth", "findings"}
    | {"intervals", "controls", "paired", "verdict", "signature", "custom_scores", "groups"}
    | {"mean_auc", "mean_auc_interval", "calibration"}
)


@functools.lru_cache(8192)  # models repeat themselves, from epoch to epoch too
def _faults(prediction: str) -> tuple[bool, bool]:
    """Returns whether a text contradicts itself, and whether it repeats a sentence."""
    return bool(contradictions(prediction)), bool(repeats(prediction))


def _under(prefix: str, sums: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name.removeprefix(prefix): x for name, x in sums.items() if name.startswith(prefix)}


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
        scores: Sequence[str] = (),
        section: str = "",
    ) -> None:
        self._has_both = section == "both"
        self._headed = reports if self._has_both and any(map(is_headed, reports)) else ()
        reports = list(map(without_headings, reports)) if self._headed else reports
        self.reports, self.protocol, self.names = reports, protocol, tuple(names)
        self.patients, self.labeler = patients, labeler or Rules()
        self._vocabulary = vocabulary
        self._tokens = functools.cache(lambda text: (*map(sys.intern, protocol.candidate(text)),))
        self._has_report = np.array([bool(report.strip()) for report in reports], bool)
        self.has_reports = bool(self._has_report.any())
        self._custom = chosen_scores(scores) if self.has_reports else []
        if (asked := ", ".join(scores)) and not self.has_reports:
            warn(f"no study has a reference report, so these scores are left out: {asked}")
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
        """Returns the model's and each control's scores and intervals, paired tests and the
        verdict.
        """
        written = [predictions, *controls.values()]
        systems = list(map(self._joint, written))
        tallies = self._tallies(systems)
        for name in self._sections:
            for tally, rows in zip(tallies, self._section_tallies(name, written), strict=True):
                tally |= rows
        described: list[dict[str, Any]] = []
        labels: dict[str, str] = {}
        taken = _RESERVED | self.pool(total(tallies[0])).keys()
        for texts, tally in zip(written, tallies, strict=True):
            tally |= self.custom_tally(texts)
            custom, own = self._custom_scores(texts, total(tally), taken)
            if described and (odd := own.keys() ^ labels.keys()):
                raise InputError(f"a score must give {min(odd)} for the model and every control")
            labels = own
            described.append(custom | self._describe(texts, tally))
        for scores, each in zip(
            described, intervals(tallies, self.pool, self.patients), strict=True
        ):
            scores["intervals"] = each
        test, others = described[0], dict(zip(controls, described[1:], strict=True))
        tests = paired_tests(tallies[0], tallies[1:], self.pool, self.patients)
        paired = dict(zip(controls, tests, strict=True))
        sentence = verdict(test, others, paired)
        result = {"test": test, "controls": others, "paired": paired, "verdict": sentence}
        return result | ({"custom_scores": labels} if labels else {})

    def per_study(self, predictions: Sequence[str]) -> dict[str, np.ndarray]:
        """Returns a row of counts for each study. `pool` turns their sums into scores."""
        return self._tallies([self._joint(predictions)])[0]

    def custom_tally(self, predictions: Sequence[str]) -> dict[str, np.ndarray]:
        """Returns the rows of named scores and plugins', which are too slow for every epoch."""
        return {
            f"{_CUSTOM}{score.name}:{key}": self._for_all_studies(rows)
            for score in self._custom
            if score.per_study
            for key, rows in self._compute(score, predictions).items()
        }

    def pool(self, sums: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Turns sums of a tally's rows into scores."""
        scores: dict[str, np.ndarray] = {}
        if self.has_reports:
            bleus = bleu(sums["bleu"], self.protocol.nltk_bleu)
            scores |= {f"bleu_{order + 1}": bleus[..., order] for order in range(ORDERS)}
            scores |= {name: ratio(sums[name], sums["reports"]) for name in ("rouge_l", "cider")}
        counts = [sums[name] for name in _COUNTS]
        scores |= {
            "contradiction_share": sums["contradicts"] / sums["studies"],
            "repeat_share": sums["repeats"] / sums["studies"],
            **finding_scores(*counts),
            "abnormal_as_normal": ratio(sums["called_normal"], sums["abnormal"]),
            "normal_as_abnormal": ratio(sums["called_abnormal"], sums["normal"]),
            **five_scores(self.names, *counts),
        }
        if "chexbert_hits" in sums:
            scores |= chexbert_scores(*(sums[f"chexbert_{name}"] for name in _COUNTS))
        for score in self._custom:
            scores |= {score.name_of(key): x for key, x in self._pooled(score, sums).items()}
        for name in HEADINGS:
            if own := _under(f"{name}:", sums):
                pooled = self._sections[name].pool(own).items()
                scores |= {f"{key}_{name}": x for key, x in pooled if key.startswith(_APART)}
        return scores

    @functools.cached_property
    def _sections(self) -> dict[str, "Scorer"]:
        """Returns a scorer for each section, whose truth is what that section itself states."""
        columns = zip(HEADINGS, zip(*map(split_headed, self._headed), strict=True), strict=False)
        return {
            name: Scorer(
                texts,
                [None] * len(texts),
                self.protocol,
                self._vocabulary,
                self.names,
                labeler=self.labeler,
            )
            for name, texts in columns
            if any(texts)
        }

    def _section_tallies(
        self, name: str, systems: Sequence[Sequence[str]]
    ) -> list[dict[str, np.ndarray]]:
        scorer, place, bare = self._sections[name], HEADINGS.index(name), self._bare
        everything = every_finding(self.names)  # that control has no headings, and stands for each
        own = [
            [x if x == everything else split_headed(x, bare)[place] for x in texts]
            for texts in systems
        ]
        tallies = scorer._tallies(own)
        return [{f"{name}:{key}": rows for key, rows in tally.items()} for tally in tallies]

    @property
    def _bare(self) -> bool:
        """Returns whether a decoder that learnt these references writes headings with no colon."""
        return bool(self._headed) and ":" not in self.protocol.tokens("Findings: none.")

    def _joint(self, texts: Sequence[str]) -> Sequence[str]:
        bare = self._bare
        return [without_headings(text, bare) for text in texts] if self._has_both else texts

    def _tallies(self, systems: Sequence[Sequence[str]]) -> list[dict[str, np.ndarray]]:
        """Returns `per_study` for each system. A text that several share is read once."""
        distinct, said, faults = list(dict.fromkeys(itertools.chain(*systems))), {}, {}
        for start in range(0, len(distinct), _CHUNK):
            chunk = distinct[start : start + _CHUNK]
            for text, found in zip(
                chunk, asserted_by(self.labeler, chunk, self.names), strict=True
            ):
                said[text], faults[text] = (
                    found if self._tokens(text) else frozenset(),
                    _faults(text),
                )
        tallies = []
        for texts, wording in zip(systems, self._wording(systems), strict=True):
            stated = as_table([said[text] for text in texts], self.names)
            tally = {
                "studies": np.ones(len(texts)),
                "reports": self._has_report,
                "contradicts": [faults[text][0] for text in texts],
                "repeats": [faults[text][1] for text in texts],
                **wording,
                **finding_counts(self.names, self.truth_table, stated),
                **self._chexbert_counts(texts),
            }
            tallies.append({name: np.array(counts, float) for name, counts in tally.items()})
        return tallies

    def _wording(self, systems: Sequence[Sequence[str]]) -> list[dict[str, np.ndarray]]:
        from cxr_jax.evaluation.wording import wording_counts  # prediction needs no SciPy

        if not self.has_reports:
            return [{"rouge_l": np.zeros(len(texts))} for texts in systems]
        tokens = [list(map(self._tokens, self._reported(texts))) for texts in systems]
        counts = wording_counts(tokens, self._reported(self.references), self.protocol.nltk_bleu)
        return [{name: self._for_all_studies(x) for name, x in each.items()} for each in counts]

    def _chexbert_counts(self, predictions: Sequence[str]) -> dict[str, np.ndarray]:
        """Counts as papers do: against CheXbert's reading of the reference, not the labels."""
        if not (self.has_reports and self.labeler.name.startswith(CHEXBERT)):
            return {}
        predicted, true = (
            as_table(asserted_by(self.labeler, self._reported(texts), OBSERVATIONS), OBSERVATIONS)
            for texts in (predictions, self.reports)
        )
        counts = zip(_COUNTS, (predicted & true, predicted, true), strict=True)
        return {f"chexbert_{name}": self._for_all_studies(rows) for name, rows in counts}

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

    def _pooled(self, score: CustomScore, sums: Mapping[str, np.ndarray]) -> Values:
        own = _under(f"{_CUSTOM}{score.name}:", sums)
        return score.pooled(own, sums["reports"]) if own else {}

    def _custom_scores(
        self, predictions: Sequence[str], sums: Mapping[str, np.ndarray], taken: frozenset[str]
    ) -> tuple[dict[str, float], dict[str, str]]:
        """Returns the values of the named scores and of plugins', and the label of each."""
        values, labels = {}, {}
        for score in self._custom:
            own = self._pooled(score, sums) or self._compute(score, predictions)
            for key, value in own.items():
                name = score.name_of(key)
                if name in taken or name in values:
                    raise InputError(f"a plugin's score cannot be named {name}, as another is")
                values[name], labels[name] = float(value), score.label_of(name)
        return values, labels

    def _describe(self, predictions: Sequence[str], tally: Tally) -> dict[str, Any]:
        sums = total(tally)
        findings = finding_table(self.names, *(sums[name] for name in _COUNTS))
        for scores, truth in zip(findings.values(), self.truth_table.T, strict=True):
            scores["known"] = int(np.sum(~np.isnan(truth)))
        return {
            **self.point_scores(predictions, tally),
            "patients": int(patient_numbers(len(predictions), self.patients).max()) + 1,
            "reports": int(sums["reports"]),
            "truth": self.truth_source,
            "findings": findings,
        }
