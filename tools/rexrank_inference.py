"""The inference script of a submission to ReXrank. See docs/predict.md.

python tools/rexrank_inference.py --input_json_file IN --save_json_file OUT --img_root_dir DIR

The model is the export in `model/` beside this script, or --workdir. OUT is IN, with
`model_prediction` added to each study. A leaderboard scores every study, so none is withheld.
"""

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path

from cxr_jax.base.messages import InputError, progress, say
from cxr_jax.base.plugins import load_plugin
from cxr_jax.base.storage import write_text
from cxr_jax.cli import reporting_errors, split_overrides
from cxr_jax.data.context import Context
from cxr_jax.data.tables.rexrank import PREDICTION, read_rexrank
from cxr_jax.data.xray.inputs import find_studies
from cxr_jax.inference.predictor import Predictor
from cxr_jax.reporting.report import Report, readable
from cxr_jax.text.headings import HEADINGS, split_headed


def submitted_text(report: Report, section: str) -> str:
    """In the references' form, without remarks or limitations, which they do not have.

    `section` is the one that the model learnt to write, for a text that has no sections.
    """
    text = " ".join(report.words)
    own = {section: text}
    if section == "both":
        own = dict(zip(HEADINGS, split_headed(text, bare=True), strict=True))
    sections = report.sections or {name: readable(each) for name, each in own.items() if each}
    return " ".join(f"{name.capitalize()}: {text}" for name, text in sections.items())


def infer(predictor: Predictor, source: Path, target: Path, root: Path) -> None:
    if (listed := read_rexrank(source)) is None:
        raise InputError(f"{source}: not ReXrank's JSON, which has an image_path under each id")
    if target.exists() and target.samefile(source):
        raise InputError(f"{target}: is the input; choose another --save_json_file")
    target.parent.mkdir(parents=True, exist_ok=True)
    found, problems = find_studies([], listed=listed.images(root))
    contexts = {id_: Context(indication=listed.context(id_)) for id_ in found}
    predictor.warn_of_unused(contexts.values())
    studies = predictor.encode_each(
        list(found),
        lambda id_: predictor.read(found[id_], contexts[id_], guards=False, strict=False),
    )
    texts = dict.fromkeys(listed.studies, "")
    for id_, study in zip(progress(found, "Writing reports", delay=2), studies, strict=True):
        if isinstance(study, InputError):
            problems.append(str(study))
            continue
        problems += study.read.errors
        texts[id_] = submitted_text(
            predictor.write(study, maps=False), predictor.config.data.section
        )
    for problem in problems:
        say(f"error: {problem}")
    if not any(texts.values()):
        raise InputError(f"{root}: holds no usable X-ray of {source}")
    results = {id_: study | {PREDICTION: texts[id_]} for id_, study in listed.studies.items()}
    write_text(target, json.dumps(results, indent=1) + "\n")
    say(f"{predictor.notice}. Reports written to {target}: {sum(map(bool, texts.values())):,}")
    if problems:
        raise InputError(f"files that could not be used, named above: {len(problems):,}")


def main(argv: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    for name in "input_json_file", "save_json_file", "img_root_dir":
        parser.add_argument(f"--{name}", type=Path, required=True)
    parser.add_argument("--workdir", type=Path, default=Path(__file__).with_name("model"))
    parser.add_argument("--plugin", action="append", default=[], metavar="MODULE_OR_FILE")
    overrides, rest = split_overrides(argv)
    flags = parser.parse_args(rest)
    with reporting_errors():
        for plugin in flags.plugin:
            load_plugin(plugin)
        predictor = Predictor(flags.workdir, overrides)
        infer(predictor, flags.input_json_file, flags.save_json_file, flags.img_root_dir)


if __name__ == "__main__":
    main(sys.argv[1:])
