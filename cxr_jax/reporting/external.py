"""Validates a run or an export on another source, and leaves the run untouched."""

import dataclasses
import re
from pathlib import Path
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from cxr_jax.base.compilation import use_compilation_cache
from cxr_jax.base.messages import InputError, say
from cxr_jax.base.storage import file_sha256, fingerprint, flatten, read_json, write_json
from cxr_jax.data.datasets.dataset import Source
from cxr_jax.data.datasets.registry import read_any
from cxr_jax.evaluation.controls import best_fixed_report
from cxr_jax.pipeline.corpus import Corpus, make_part
from cxr_jax.pipeline.part import Part
from cxr_jax.reporting.assessment import observe
from cxr_jax.reporting.result_files import publish
from cxr_jax.reporting.results import score
from cxr_jax.reporting.scoring import known_findings
from cxr_jax.store.folder import CONTENTS, RunFolder
from cxr_jax.store.formats import encoder_identity
from cxr_jax.store.seen import identities, read_seen, were_seen
from cxr_jax.system import System
from cxr_jax.training import extra
from cxr_jax.training.corpus import preparer

IDENTITY = ".evaluation.json"


class Unseen(NamedTuple):
    kind: str  # of source
    part: Part
    left_out: int  # studies that the model learnt from


def read_unseen(system: System, run: RunFolder, where: Source) -> Unseen:
    """Reads all of a source, less the patients and pictures that the model has learnt from."""
    use_compilation_cache()
    found = read_any(where, system.experiment.finding_names)
    part = make_part(
        found.collection.studies, found.collection.dropped, preparer(system.experiment)
    )
    seen = were_seen(read_seen(run), identities(part))
    advice = "If two hospitals only share their numbering, give the patients' ids a prefix."
    if all(seen):
        raise InputError(
            f"{where.path}: {run.path} has learnt from the patient or the picture of all its "
            f"{len(seen):,} studies, so none is left. {advice}"
        )
    if any(seen):
        say(f"Left out {sum(seen):,} studies whose patient or picture it learnt from. {advice}")
    unseen = part.select([row for row, was in enumerate(seen) if not was])
    if not known_findings(system.experiment, unseen.studies):
        names = ", ".join(system.experiment.finding_names)
        raise InputError(f"{where.path}: labels none of the model's findings ({names})")
    return Unseen(found.kind, unseen, sum(seen))


def validate_elsewhere(
    system: System, run: RunFolder, where: Source, output: Path, scores: tuple[str, ...] = ()
) -> None:
    experiment, config = system.experiment, system.experiment.config
    decode = {key: value for key, value in config.decode.items() if key != "batch_size"}
    reading = where.path, where.section, config.data.equalize, experiment.labeler.name
    identity = {"settings": fingerprint(file_sha256(run.model_file), decode, reading)}
    _check_output(output, run, identity)
    kind, part, left_out = read_unseen(system, run, where)
    split = {"test": Corpus(train=part, val=part, test=part).records()["test"]}
    identity["data"] = fingerprint(split)
    _check_output(output, run, identity)

    assessment = observe(system, part)
    # An export has no training reports.
    reports = [x["report"] for x in run.split()["train"] if x["report"]] if run.has_begun else []
    if reports:
        fixed = best_fixed_report(reports, experiment.protocol, experiment.vocabulary)
        assessment = dataclasses.replace(assessment, fixed=fixed)
    external = {"source": where.path.name, "trained_on": experiment.dataset.name, "seen": left_out}
    settings = _settings(config, run)
    external |= {"settings": settings, "encoder_sha256": encoder_identity(run.header())}
    about = {"dataset": kind, "external": external | {"identity": fingerprint(identity)}}
    names = known_findings(experiment, part.studies)
    results = score(experiment, run, assessment, scores, names=names, about=about)
    with RunFolder(output).locked():
        _check_output(output, run, identity)
        write_json(output / IDENTITY, identity)
        write_json(output / "split.json", split)
        (experiment.own_vocabulary or experiment.vocabulary).save(output / "vocabulary.json")
        publish(results, output)


def _settings(config: ConfigDict, run: RunFolder) -> dict[str, Any]:
    """Returns the settings, less any folder, by which `compare` tells seeds from other models."""
    settings = {
        key: re.sub(r"(?<![^,+:])/[^,+]*/", "", x) if isinstance(x, str) else x
        for key, x in flatten(config.to_dict())
    }
    if not run.has_begun:  # nothing says what an export learnt from, or was calibrated on
        return settings | {"trained": file_sha256(run.model_file)[:6]}
    entries = (entry for part in run.split().values() for entry in part)
    studies = sorted(fingerprint(x["id"], x["report"], x["labels"]) for x in entries)
    further = read_json(run.path / extra.FILE).values() if config.data.extra else ()
    return settings | {"trained": fingerprint(studies, [x["split_hash"] for x in further])[:6]}


def _check_output(output: Path, run: RunFolder, identity: dict[str, str]) -> None:
    """Refuses a folder that holds anything but the results of this same evaluation."""
    if output.resolve().is_relative_to(run.path.resolve()):
        raise InputError(
            f"{output}: lies in the run, which stays untouched; choose another --output"
        )
    if output.is_file():
        raise InputError(f"{output}: is a file; choose another --output")
    earlier = read_json(output / IDENTITY) if (output / IDENTITY).exists() else None
    if not (isinstance(earlier, dict) and identity.items() <= earlier.items()):
        for found in (path for pattern in CONTENTS for path in output.glob(pattern)):
            raise InputError(
                f"{found}: is not of this model, data and settings, and would be replaced; "
                "choose another --output"
            )
