"""Finds the scores that are computed only when asked for by name."""

from collections.abc import Iterable

from cxr_jax.base.errors import InputError, suggestion
from cxr_jax.evaluation import meteor, radeval_scores
from cxr_jax.evaluation.custom_scores import CustomScore, custom_scores

NAMES = ("meteor", *radeval_scores.LABELS)


def check_scores(names: Iterable[str]) -> None:
    """Refuses an unknown name, or a score that cannot run here. Call it before any long work."""
    chosen_scores(names)


def chosen_scores(names: Iterable[str]) -> list[CustomScore]:
    """Returns the named scores, ready to run, and then every plugin's."""
    plugged = {score.name: score for score in custom_scores()}
    wanted = [name for name in dict.fromkeys(names) if name not in plugged]
    for name in wanted:
        if "chexbert" in name.lower():
            raise InputError(f"unknown score {name!r}; CheXbert F1 comes with --labeler=chexbert")
        if name not in NAMES:
            known = [*NAMES, *plugged]
            raise InputError(
                f"unknown score {name!r}; choose from {', '.join(known)}.{suggestion(name, known)}"
            )
    named = [meteor.load() if name == "meteor" else radeval_scores.load(name) for name in wanted]
    return [*named, *plugged.values()]
