"""Wrote this folder's files. It runs on release 0.3.0 alone, and all its data is synthetic.

git worktree add OLD 22407fc && cd OLD && PYTHONPATH=. python THIS_FILE OUTPUT
"""

import contextlib
import json
import re
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
from PIL import Image

import cxr_jax
from cxr_jax.base.storage import cache_dir, flatten
from cxr_jax.cli import build_parser, main
from cxr_jax.datasets.phantoms import draw_phantom
from cxr_jax.experiment.config import load_config
from cxr_jax.models.decoders import systems
from cxr_jax.tables.rows import format_csv
from cxr_jax.training.loop import Trainer

FLAGS = [
    "--config.data.phantoms=208",
    "--config.encoder.image_size=32",
    "--config.model.width=16",
    "--config.train.epochs=4",
    "--config.train.batch_size=16",
    "--config.train.learning_rate=0.02",
    "--config.decode.batch_size=16",
]
GROUNDED = "--config=demo:grounded", "--config.model.attention_width=8"
RUNS = {"grounded": [*GROUNDED, "--config.data.extra=site/labels.csv"], "lm": ["--config=demo:lm"]}
STUDIES = {f"one-{index}": [index] for index in range(1000, 1006)} | {
    f"two-{index}": [index, index + 1] for index in (1000, 1002, 1004)
}
EXAMPLES = {"models": "elman", "encoders": "patches", "plugins": "words", "tutorial": "mine"}
FINDINGS = ("cardiomegaly", "effusion", "nodule")


def save(index, path, size=None):
    Path(path).parent.mkdir(exist_ok=True)
    image = Image.fromarray(np.uint8(np.rint(draw_phantom(index).image * 255)))
    image.resize(size or image.size).save(path)


def write_studies():
    rows = []
    for name, indices in STUDIES.items():
        for index in indices:
            save(index, image := f"images/phantom-{index}.png")
            rows.append([name, image])
    Path("studies.csv").write_text(format_csv(["id", "image"], rows))


def write_site(name, indices):
    """A private table of labels, with invented record numbers and a box round each effusion."""
    rows = []
    for index in indices:
        save(index, f"site/{index}.png", (48, 48))
        phantom, box = draw_phantom(index), ""
        if phantom.labels["effusion"]:
            y, x = np.divide(np.nonzero(phantom.places["effusion"]), len(phantom.image))
            box = f"{x.min():.3f} {y.min():.3f} {x.max():.3f} {y.max():.3f}"
        labels = (int(phantom.labels[finding]) for finding in FINDINGS)
        rows.append([f"{index}.png", f"MRN-{index}", *labels, box])
    Path("site", name).write_text(format_csv(["image", "patient", *FINDINGS, "effusion_box"], rows))


def predict(run, output, *flags):
    inputs = "--studies=studies.csv", "--no_pictures"
    main(["predict", f"--workdir={run}", f"--output={output}", *inputs, *flags])


def write_reports(name):
    """What the Python API gives, which has more digits than the table, and the maps."""
    [report] = cxr_jax.load(name).generate(["images/phantom-1000.png"])
    fields = {x: getattr(report, x) for x in ("findings", "probabilities", "thresholds", "located")}
    maps = {k: np.float64(v).round(4).tolist() for k, v in report.evidence.items()}
    Path(f"{name}-reports.json").write_text(json.dumps({"one-1000": fields | {"evidence": maps}}))


def write_runs():
    for name, flags in RUNS.items():
        main([*flags, *FLAGS, f"--workdir={name}"])
        main(["export", f"--workdir={name}", f"--output={name}-export"])
        predict(name, f"{name}-predicted")
    write_reports("grounded")
    predict("grounded", "grounded-benchmark-predicted", "--config.decode.style=benchmark")
    main(["calibrate", "--workdir=grounded", "--data=site/later.csv", "--output=calibrated"])
    predict("calibrated", "calibrated-predicted")

    run_epoch = Trainer.run_epoch

    def stop_in_epoch_4(trainer, state, epoch):
        return sys.exit() if epoch == 4 else run_epoch(trainer, state, epoch)

    with mock.patch.object(Trainer, "run_epoch", stop_in_epoch_4), contextlib.suppress(SystemExit):
        main([*RUNS["grounded"], *FLAGS, "--workdir=stopped"])
    assert Path("stopped/checkpoints/3").exists()
    # These are large, or hold the names of the machine that made them.
    for pattern in "*/figures", "*/tensorboard", "lm/checkpoints":
        for folder in Path().glob(pattern):
            shutil.rmtree(folder)
    for file in [*Path().glob("*/program.jaxexport"), *Path().glob("*/*.html")]:
        file.unlink()


def interface():
    """Every flag, every name that the docs show, and every config as changes from the plain one."""

    def values(spec):
        return dict(flatten(load_config(spec)[0].to_dict()))

    commands = build_parser()._subparsers._group_actions[0].choices
    docs = "\n".join(x.read_text() for x in [Path("README.md"), *Path("docs").glob("*.md")])
    names = {".".join(pair) for pair in re.findall(r"from (cxr_jax[\w.]*) import (\w+)", docs)}
    names |= set(re.findall(r"\bcxr_jax(?:\.\w+)+", docs)) - {"cxr_jax.plugins"}  # entry points
    plain = values("iu_xray")
    specs = [f"{config}:{name}" for config in ("iu_xray", "demo") for name in sorted(systems())]
    specs += ["custom", "mimic_cxr", "mimic_cxr_lm", "iu_xray_quick", "iu_xray_nih"]
    return {
        "flags": {
            name: {flag: a.choices for a in parser._actions for flag in a.option_strings}
            for name, parser in commands.items()
        },
        "names": sorted(names),
        "plain": {key: value for key, value in plain.items() if not key.startswith("model.")},
        "configs": {
            spec: {k: v for k, v in values(spec).items() if k not in plain or v != plain[k]}
            | {k: v for k, v in values(spec).items() if k.startswith("model.")}
            for spec in specs
        },
    }


def pack(folder, output, paths):
    """Where a file names one of `paths`, the archive has /synthetic in its place."""
    for file in folder.rglob("*"):
        if file.suffix in (".csv", ".html", ".json", ".jsonl", ".txt"):
            for path in paths:
                file.write_bytes(file.read_bytes().replace(bytes(path), b"/synthetic"))
    with tarfile.open(output, "w:xz") as archive:
        for path in sorted(folder.iterdir()):
            archive.add(path, path.name)


if __name__ == "__main__":
    output = Path(sys.argv[1])
    (output / "interface.json").write_text(json.dumps(interface(), sort_keys=True) + "\n")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        with contextlib.chdir(folder):
            write_studies()
            write_site("labels.csv", range(2000, 2100))
            write_site("later.csv", range(2100, 2160))
            write_runs()
        shutil.copytree("configs", folder / "configs", ignore=shutil.ignore_patterns("__*"))
        for page, name in EXAMPLES.items():
            code = re.findall(r"```python\n(.*?)```", Path(f"docs/{page}.md").read_text(), re.S)
            (folder / f"{name}.py").write_text(code[-1])
        pack(folder, output / "stored.tar.xz", [folder, cache_dir()])
