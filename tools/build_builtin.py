"""Trains `iu_xray_nih`, and replaces the built-in model with its classifier, locator and guards.

    python tools/build_builtin.py --iu_xray=FOLDER --split_file=annotation.json \\
        --nih=FOLDER --check=FOLDER --workdir=RUN

`--nih` is ChestX-ray14 to learn from, and `--check` is other patients of it, for the model card.
Run again, it resumes.
"""

import argparse
import dataclasses
import shutil
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import cxr_jax
from cxr_jax.base import cpu
from cxr_jax.base.storage import read_json
from cxr_jax.cli import reporting_errors
from cxr_jax.config import override
from cxr_jax.data.datasets.dataset import Source
from cxr_jax.reporting.external import validate_elsewhere
from cxr_jax.reporting.model_card import model_card, score_table
from cxr_jax.reporting.summary import styles_of
from cxr_jax.store.export import write_export
from cxr_jax.store.folder import RunFolder
from cxr_jax.store.hub import BUILTIN, local_folder
from cxr_jax.system import System
from cxr_jax.text.vocabulary import SPECIALS, Vocabulary

DATA = """\
This is the built-in model of cxr-jax. It holds fitted numbers and hashes, and no decoder, text or
image. `tools/build_builtin.py` rebuilds it. It learnt from:

- The {iu_xray:,} training studies of IU X-Ray's standard split, with their MeSH terms and reports.
  The images were a 256-pixel, squashed, contrast-normalised copy. Credit: Demner-Fushman et al.,
  JAMIA 2016; Open-i, U.S. National Library of Medicine. The split is from Chen et al., EMNLP 2020.
- {nih:,} images of ChestX-ray14, with their boxes and the labels that NIH mined from reports. They
  are a tenth of that dataset and no random sample, and three quarters are only 128 pixels wide.
  Credit: Wang et al., CVPR 2017; NIH Clinical Center, https://nihcc.app.box.com/v/ChestXray-NIHCC.

Its encoder, `{encoder}`, is not included. It comes from the Hugging Face hub on first use."""
LICENCE = """\
**For non-commercial research only.** The Apache-2.0 licence of the code does not cover this model.
IU X-Ray is under CC BY-NC-ND 4.0, and NIH asks those who use ChestX-ray14 to credit its Clinical
Center and to cite its paper. Keep this card with any copy. The encoder has its own licence."""


def without_decoder(system):
    """Returns the system less all that holds words of the training reports."""
    # The `r2gen` protocol scores references by the vocabulary, which is gone.
    config = override(system.experiment.config, {"data.protocol": "report"})
    experiment = dataclasses.replace(
        system.experiment, config=config, vocabulary=Vocabulary(SPECIALS), wording=None
    )
    variables = system.weights.variables
    params = {name: x for name, x in variables["params"].items() if name != "decoder"}
    return System(experiment, system.weights._replace(variables=variables | {"params": params}))


def scores(metrics, studies):
    style = styles_of(metrics)[0]
    title = f"On {style.scores['studies']:,} {studies}"
    return score_table(title, style, style.signature)


def build(iu_xray, split_file, nih, check, workdir):
    settings = {"data.source": iu_xray, "data.split_file": split_file, "data.protocol": "r2gen"}
    settings |= {"data.extra": nih, "data.test_extra": False}
    metrics = cxr_jax.train("iu_xray_nih", workdir, overrides=settings).metrics
    run = RunFolder(Path(workdir))
    system, checked = without_decoder(run.system({}, ())), Path(f"{run.path}-check")
    validate_elsewhere(system, run, Source(source=check), checked)

    [learnt] = read_json(run.path / "extra.json").values()
    sizes = {"iu_xray": len(run.split()["train"]), "nih": len(learnt["train"])}
    tables = (
        scores(metrics, "test studies of IU X-Ray"),
        scores(RunFolder(checked).metrics(), "images of other ChestX-ray14 patients"),
    )
    sections = {
        "Data": DATA.format(**sizes, encoder=system.experiment.config.encoder.weights),
        "Scores": "\n\n".join(tables),
        "Licence": LICENCE,
    }
    with tempfile.TemporaryDirectory() as folder:  # the old model stays until the new is whole
        new, card = Path(folder) / BUILTIN, model_card(system, run, sections)
        write_export(system, run, new, card, program=False)
        shutil.rmtree(local_folder(BUILTIN), ignore_errors=True)
        shutil.move(new, local_folder(BUILTIN))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name in "iu_xray", "split_file", "nih", "check", "workdir":
        parser.add_argument(f"--{name}", required=True)
    with reporting_errors():
        cpu.tune()
        build(**vars(parser.parse_args()))
