"""Says in one sentence whether a model does better than it could without seeing the image."""

from collections.abc import Mapping
from typing import Any

Scores = Mapping[str, Any]
Paired = Mapping[str, Mapping[str, Mapping[str, float]]]  # control -> score -> difference, p

ALPHA = 0.05
# Nearest-neighbour retrieval looks at the image, so it is a baseline and has no say here.
BLIND = {
    "fixed": "a fixed report",
    "shuffled": "shuffled images",
    "everything": "asserting every finding",
}
ASPECTS = {"bleu_4": ("wording", "BLEU-4"), "finding_f1": ("findings", "F1")}


def beats_blind(paired: Paired, score: str) -> bool:
    """Returns whether it beats every blind control, so their number needs no correction."""
    tests = [paired[name][score] for name in BLIND if name in paired]
    return bool(tests) and all(map(_is_win, tests))


def format_p(p: float) -> str:
    return "<0.001" if p < 0.001 else f"{p:.3f}"


def verdict(test: Scores, controls: Mapping[str, Scores], paired: Paired) -> str:
    blind = [name for name in BLIND if name in controls]
    if not blind or test["patients"] < 2:
        return "There is no verdict, since it takes several patients' studies and a blind control."
    if test["distinct"] == 1:
        return "The model does not beat the blind controls: it writes one report for every study."

    aspects = {score: names for score, names in ASPECTS.items() if score in test}
    if test.get("truth") == "none":  # no study's findings are known
        aspects.pop("finding_f1", None)
    if not aspects:
        return "There is no verdict, since the studies have neither reports nor labels."

    won: list[str] = []
    lost: list[str] = []
    for score, (aspect, label) in aspects.items():
        # The evidence is the strongest control, among the unbeaten if there are any.
        _, _, rival = min(
            (_is_win(paired[name][score]), -controls[name][score], name) for name in blind
        )
        p = f"p = {format_p(paired[rival][score]['p'])}".replace("= <", "< ")
        evidence = (
            f"{aspect} ({label} {test[score]:.3f} against {controls[rival][score]:.3f} for "
            f"{BLIND[rival]}, {p})"
        )
        (won if beats_blind(paired, score) else lost).append(evidence)

    rivals = "the blind controls" if len(blind) > 1 else "the one blind control available"
    if not won:
        return f"The model does not beat {rivals} on {' or on '.join(lost)}."
    if not lost:
        return f"The model beats {rivals} on {'both ' * (len(won) > 1)}{' and '.join(won)}."
    return f"The model beats {rivals} on {won[0]}, but not on {lost[0]}."


def _is_win(test: Mapping[str, float]) -> bool:
    return test["difference"] > 0 and test["p"] < ALPHA
