"""Gives a part's studies what `data.context` asks for: the indication, and the prior study."""

import dataclasses
from collections.abc import Sequence

from cxr_jax.base.console import say
from cxr_jax.base.errors import InputError
from cxr_jax.data.context import prior_rows, warn_of_unknown_order
from cxr_jax.data.study import Study
from cxr_jax.encoders.images import Images
from cxr_jax.experiment import Experiment, Setup
from cxr_jax.pipeline.part import Background, Part


def with_context(experiment: Experiment, part: Part) -> Part:
    """Priors are found within the part, so none comes from another side of the split."""
    if not experiment.context:
        return part
    rows = prior_rows(part.studies) if "prior" in experiment.context else []
    pairs = [(s.id, row) for s, row in zip(part.studies, rows, strict=False) if row is not None]
    reports = {id_: part.studies[row].report for id_, row in pairs}

    def attach(images: Images, studies: Sequence[Study], priors: Images | None) -> Images:
        earlier = [reports.get(study.id, "") for study in studies]
        return experiment.with_context(images, [s.indication for s in studies], earlier, priors)

    keys = {id_: part.keys[row] for id_, row in pairs}
    return dataclasses.replace(part, background=Background(keys, attach))


def check_context(setup: Setup, train: Sequence[Study]) -> None:
    """A decoder that never saw a kind of context in training could not use it later."""
    for kind in setup.context:
        if kind == "prior":
            warn_of_unknown_order(train)
            count = sum(row is not None for row in prior_rows(train))
        else:
            count = sum(bool(study.indication) for study in train)
        if not count:
            need = "a patient with two reported studies, and their dates or order"
            raise InputError(
                f"{setup.config.data.source or setup.dataset.name}: no training study has "
                + (f"a prior, which takes {need}" if kind == "prior" else "an indication")
                + " (data.context)"
            )
        say(f"Training studies that have their {kind}: {count:,} of {len(train):,}")
