"""Takes many studies through a model into an output folder: a row, pictures and DICOM for each."""

import contextlib
import dataclasses
import itertools
from collections.abc import Generator, Iterator, Mapping, Sequence
from pathlib import Path

from cxr_jax.base.console import progress, say, warn
from cxr_jax.base.errors import InputError
from cxr_jax.base.storage import fingerprint
from cxr_jax.data.context import NO_CONTEXT, Context
from cxr_jax.data.read_study import ReadStudy, as_text
from cxr_jax.data.xray.inputs import StudyFiles
from cxr_jax.inference import table
from cxr_jax.inference.output_folder import (
    DICOM,
    FIGURES,
    PAGE,
    PAGE_FILES,
    TABLE,
    Finished,
    OutputFolder,
    file_name,
)
from cxr_jax.inference.predictor import EncodedStudy, Predictor
from cxr_jax.inference.resuming import context_hash, image_hashes, resume
from cxr_jax.reporting.figures import save_figure
from cxr_jax.reporting.pages import pictures_script
from cxr_jax.reporting.records import Record
from cxr_jax.reporting.report import Report
from cxr_jax.reporting.review_page import ReviewPage

INLINE_STUDIES = 50  # with more, the page loads a study's pictures only when it is opened


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options:
    guards: bool
    pictures: bool
    keep_ids: bool
    dicom: bool

    @property
    def extras(self) -> list[str]:
        """Those that add to a study's results, and do not change its report."""
        return [name for name in ("pictures", "keep_ids", "dicom") if getattr(self, name)]


class Batch:
    def __init__(self, predictor: Predictor, folder: OutputFolder, options: Options) -> None:
        self.predictor, self.folder, self.options = predictor, folder, options
        self.problems: list[str] = []  # a message for each file that could not be used
        self._page = ReviewPage(folder.path / PAGE, folder.path / TABLE, predictor.finding_names)
        self._contexts: dict[str, Context] = {}
        self._hashes: dict[str, tuple[dict[str, str], str]] = {}  # of files and context, by id

    def run(
        self,
        found: Mapping[str, StudyFiles],
        contexts: Mapping[str, Context],
        problems: Sequence[str],
    ) -> None:
        folder, options = self.folder, self.options
        self._take(contexts)
        self._complain(problems)
        settings = fingerprint(self.predictor.identity, options.guards)
        kept, todo = resume(folder, settings, options.extras, found, self._contexts)
        folder.check([TABLE, PAGE, *(name for id_ in todo for name in self._planned(id_))])
        if done := len(kept.keys() - todo):
            say(f"Studies that are already done: {done:,}. Still to do: {len(todo):,}.")

        studies = self._encoded(todo, found)
        first = list(itertools.islice(studies, 1))  # nothing is replaced until there is a result
        if not first and not kept:
            raise InputError("no usable X-ray was found")
        folder.begin(settings, table.columns(self.predictor.classified, options.keep_ids), kept)
        try:
            for id_, study in itertools.chain(first, studies):
                folder.add(id_, self._finish(id_, study, inline=len(found) <= INLINE_STUDIES))
        except (OSError, KeyboardInterrupt):
            studies.close()  # and with them the progress bar
            say(
                f"Finished studies in {folder.path / TABLE}: {len(folder.studies):,}. "
                "Repeat the command to do the rest."
            )
            with contextlib.suppress(OSError, InputError):
                self._write_page()
            raise
        folder.finish(order=found)
        self._write_page()

    def _take(self, contexts: Mapping[str, Context]) -> None:
        """Says how many studies have each kind, which shows a column that was not recognised."""
        kinds = self.predictor.context
        self.predictor.warn_of_unused(contexts.values())
        self._contexts = {id_: context.only(kinds) for id_, context in contexts.items()}
        for kind in kinds:
            count = sum(kind in context.kinds for context in contexts.values())
            say(f"Studies that come with their {kind}: {count:,}")

    def _planned(self, id_: str) -> Iterator[str]:
        if self.options.pictures:
            yield file_name(FIGURES, id_, ".png")
        if self.options.dicom:
            yield file_name(DICOM, id_, ".dcm")

    def _encoded(
        self, ids: Sequence[str], found: Mapping[str, StudyFiles]
    ) -> Generator[tuple[str, EncodedStudy], None, None]:
        """The studies that have a view that can be read."""

        def read(id_: str) -> ReadStudy:
            files, context = found[id_], self._contexts.get(id_, NO_CONTEXT)
            # Now, since a file may be removed later.
            self._hashes[id_] = image_hashes(files), context_hash(context)
            guards, previews = self.options.guards, self.options.pictures
            study = self.predictor.read(
                files, context, guards=guards, previews=previews, strict=False
            )
            return dataclasses.replace(study, warnings=files.warnings + study.warnings)

        with progress(ids, "Writing reports", unit="study", delay=2, leave=False) as bar:
            for id_, study in zip(bar, self.predictor.encode_each(ids, read), strict=True):
                if isinstance(study, InputError):
                    self._complain(str(study).splitlines())
                else:
                    self._complain(study.read.errors)
                    yield id_, study

    def _finish(self, id_: str, study: EncodedStudy, inline: bool) -> Finished:
        """Writes the study's report, and its own files."""
        views, whole = study.read.views, not study.read.errors
        hashes, context = self._hashes.pop(id_)
        if not whole:
            hashes = {file: hashes[file] for file in hashes if Path(file) in table.files(views)}
        report = self.predictor.write(study, maps=self.options.pictures)
        content = fingerprint(id_, list(hashes.values()))
        record = self._page.record(id_, report, table.paths(views), content)
        # A file that an earlier command asked for stays, if it is of the same images and context.
        earlier = self.folder.studies.get(id_)
        same = earlier and sorted(earlier["images"].values()) == sorted(hashes.values())
        same = same and earlier and earlier.get("context", "") == context
        files = list(filter(self.folder.owns, earlier["files"])) if earlier and same else []
        if self.options.pictures:
            files += self._write_pictures(id_, report, record, None if inline else content)
        # An archive may hold the earlier one already, and would take a new one for a second report.
        if self.options.dicom and file_name(DICOM, id_, ".dcm") not in files:
            files += self._write_dicom(id_, report, table.files(views))
        return Finished(
            images=hashes,
            context=context,
            whole=whole,
            extras=self.options.extras,
            files=sorted(set(files)),
            row=table.row(id_, report, views, self.options.keep_ids),
            record=record,
            printed=str(report),
        )

    def _write_pictures(
        self, id_: str, report: Report, record: Record, script: str | None
    ) -> list[str]:
        """Given a name for a `script`, the record's pictures move there."""
        with self.folder.writing(figure := file_name(FIGURES, id_, ".png")) as partial:
            save_figure(partial, report, id_)
        if script is None:
            return [figure]
        record["script"] = name = f"{PAGE_FILES}/{script}.js"
        self.folder.write_text(name, pictures_script(record["key"], record.pop("pictures")))
        return [figure, name]

    def _write_dicom(self, id_: str, report: Report, files: Sequence[Path]) -> list[str]:
        from cxr_jax.inference.structured_report import structured_report

        try:
            document = structured_report(report, files, self.predictor.identity)
        except InputError as error:
            warn(f"{as_text(str(error))}, so {id_} has no DICOM report")
            return []
        if document is None:
            return []
        with self.folder.writing(name := file_name(DICOM, id_, ".dcm")) as partial:
            partial.write_bytes(document)
        return [name]

    def _write_page(self) -> None:
        hidden = () if self.options.pictures else ("pictures", "script")
        records = [
            {key: value for key, value in study["record"].items() if key not in hidden}
            for study in self.folder.studies.values()
        ]
        page = self._page.html(records, self.predictor.system, self.predictor.notice, self.problems)
        self.folder.write_text(PAGE, page)

    def _complain(self, problems: Sequence[str]) -> None:
        for problem in map(as_text, problems):
            say(f"error: {problem}")
            self.problems.append(problem)
