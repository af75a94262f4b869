"""The model as the app uses it: one study at a time."""

import dataclasses
import functools
import threading

from cxr_jax.data.context import Context
from cxr_jax.data.read_study import ReadStudy
from cxr_jax.data.xray.source import InMemory
from cxr_jax.inference.app.uploads import Upload, UploadedFile
from cxr_jax.inference.predictor import Predictor
from cxr_jax.reporting.report import Report


class ServedModel:
    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor
        self.system, self.finding_names = predictor.system, predictor.finding_names
        self.synthetic, self.sensitivity = predictor.synthetic, predictor.sensitivity
        self.notice, self.context = predictor.notice, predictor.context
        # Another sensitivity for the same study need not read or encode it again.
        self._read = functools.lru_cache(1)(self._read_upload)
        self._encode = functools.lru_cache(1)(predictor.encode)

    def report(self, upload: Upload, left: threading.Event) -> Report | None:
        """None if the client has `left` meanwhile."""
        read = self._read(dataclasses.replace(upload, sensitivity=None))
        if left.is_set():
            return None
        encoded = self._encode(read)
        return None if left.is_set() else self._predictor.write(encoded, upload.sensitivity)

    def _read_upload(self, upload: Upload) -> ReadStudy:
        context = Context(
            indication=upload.indication,
            prior_images=_sources(upload.prior_files),
            prior_report=upload.prior_report,
        )
        study = self._predictor.read(
            _sources(upload.files), context, guards=upload.guards, previews=True
        )
        if unused := self._predictor.unused([context]):  # a client does not see the terminal
            return dataclasses.replace(study, warnings=(*study.warnings, unused))
        return study


def _sources(files: tuple[UploadedFile, ...]) -> tuple[InMemory, ...]:
    return tuple(InMemory(name=file.name, content=file.content) for file in files)
