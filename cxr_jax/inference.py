"""A trained model, from X-ray files to reports. It needs neither TensorFlow nor the data."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float

from cxr_jax import parallel
from cxr_jax.data.pixels import Pixels, read_pixels
from cxr_jax.data.study import MAX_VIEWS
from cxr_jax.errors import InputError
from cxr_jax.experiment import use_compilation_cache
from cxr_jax.findings.labeler import asserted
from cxr_jax.models.captioner import Images
from cxr_jax.models.encoder import Trunk
from cxr_jax.run_folder import RunFolder

File = str | os.PathLike[str]

BATCH_STUDIES = 16


@dataclasses.dataclass(frozen=True, kw_only=True)
class Report:
    """Research output, not for clinical use."""

    text: str
    words: tuple[str, ...]  # the tokens of the text
    attention: Float[np.ndarray, "words views rows columns"] | None  # None if the system has none
    findings: tuple[str, ...]  # those that the text asserts
    probabilities: dict[str, float]  # of each finding; empty without a finding classifier
    images: tuple[Pixels, ...]  # as the encoder saw them, to lay the attention over


class Model:
    """Made by `load`."""

    def __init__(self, folder: Path, overrides: Mapping[str, str]) -> None:
        use_compilation_cache()
        run = RunFolder(folder)
        self._experiment = run.experiment(overrides, allowed=("decode.", "encoder.weights"))
        self._variables = parallel.local_devices().replicate(run.model(self._experiment.encoder))
        # The fast path takes seconds to set up, which a few images never win back.
        self._trunk = Trunk(self._experiment.encoder, self._experiment.dtype, fast=False)

    def generate(self, studies: Sequence[Sequence[File] | File]) -> list[Report]:
        """A report for each study, which is a list of one or two image files in any order."""
        if isinstance(studies, str | os.PathLike):
            raise InputError(
                f"{studies}: generate takes a list of studies, as in [[{str(studies)!r}]]"
            )
        files = [[study] if isinstance(study, str | os.PathLike) else study for study in studies]
        for number, study in enumerate(files):
            if not 1 <= len(study) <= MAX_VIEWS:
                raise InputError(f"studies[{number}] has {len(study)} images; give one or two")
        size, reports = self._experiment.encoder.image_size, []
        for first in range(0, len(files), BATCH_STUDIES):
            batch = files[first : first + BATCH_STUDIES]
            reports += self._report(
                [[read_pixels(Path(file), size) for file in study] for study in batch]
            )
        return reports

    def _report(self, studies: Sequence[Sequence[Pixels]]) -> list[Report]:
        experiment, writer = self._experiment, self._experiment.writer
        # Two batch shapes at most are ever compiled.
        images = parallel.pad_rows(self._encode(studies), BATCH_STUDIES if len(studies) > 1 else 1)
        tokens = writer.write(self._variables, images)
        attention = writer.attention(self._variables, images, tokens)
        probabilities = writer.probabilities(self._variables, images)
        reports = []
        for row, pixels in enumerate(studies):
            text = writer.text(tokens[row])
            found = asserted(text, experiment.finding_names)
            report = Report(
                text=text,
                words=tuple(experiment.vocabulary.decode(tokens[row])),
                attention=attention[row],
                findings=tuple(name for name in experiment.finding_names if name in found),
                probabilities=probabilities[row],
                images=tuple(pixels),
            )
            reports.append(report)
        return reports

    def _encode(self, studies: Sequence[Sequence[Pixels]]) -> Images:
        features = self._trunk(np.stack([view for study in studies for view in study]))
        counts = np.array([[len(study)] for study in studies])
        rows = counts.cumsum(0) - counts + np.arange(MAX_VIEWS) % counts
        return {
            **{name: x[rows] for name, x in features.items()},
            "views": np.arange(MAX_VIEWS) < counts,
        }


def load(folder: File, *, encoder_weights: File | None = None, **decode: float) -> Model:
    """Opens a run folder or an export.

    `encoder_weights` is where the run's encoder weights are now, if they have moved. Other
    keywords are keys of `config.decode`, as in `load(folder, beam_size=3)`.
    """
    overrides = {f"decode.{key}": str(value) for key, value in decode.items()}
    if encoder_weights is not None:
        overrides["encoder.weights"] = os.fspath(encoder_weights)
    return Model(Path(folder), overrides)
