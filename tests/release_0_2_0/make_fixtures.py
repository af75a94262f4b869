"""Wrote this folder's files. It runs on release 0.2.0 alone, and all its data is synthetic.

git worktree add OLD 7ea0204 && cd OLD && PYTHONPATH=. python THIS_FILE OUTPUT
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
from cxr_jax.models.decoders import systems
from cxr_jax.runs.config import load_config
from cxr_jax.training.loop import Trainer

FLAGS = [
    "--config.data.phantoms=208",
    "--config.encoder.image_size=32",
    "--config.model.width=16",
    "--config.model.attention_width=8",
    "--config.train.epochs=6",
    "--config.train.batch_size=16",
    "--config.train.learning_rate=0.02",
    "--config.decode.batch_size=16",
]
RUNS = {"grounded": "demo:grounded", "best": "demo:best", "default": "demo"}
STUDIES = {f"one-{index}": [index] for index in range(1000, 1006)} | {
    f"two-{index}": [index, index + 1] for index in (1000, 1002, 1004)
}
EXAMPLES = {"models": "elman", "encoders": "patches", "plugins": "similarity", "tutorial": "mine"}


def write_studies():
    Path("images").mkdir()
    rows = ["id,image"]
    for name, indices in STUDIES.items():
        for index in indices:
            image = f"images/phantom-{index}.png"
            Image.fromarray(np.uint8(np.rint(draw_phantom(index).image * 255))).save(image)
            rows.append(f"{name},{image}")
    Path("studies.csv").write_text("\n".join(rows) + "\n")


def predict(run, output, *flags):
    inputs = "--studies=studies.csv", "--no_pictures"
    main(["predict", f"--workdir={run}", f"--output={output}", *inputs, *flags])


def write_reports(name):
    """What the Python API gives, which has more digits than the table, and the maps."""
    studies = [[f"images/phantom-{index}.png" for index in each] for each in STUDIES.values()]
    fields = "text", "findings", "not_assessed", "probabilities", "thresholds"
    reports = {
        study: {field: getattr(report, field) for field in fields}
        | {"evidence": {k: np.float64(v).round(4).tolist() for k, v in report.evidence.items()}}
        for study, report in zip(STUDIES, cxr_jax.load(name).generate(studies), strict=True)
    }
    Path(f"{name}-reports.json").write_text(json.dumps(reports))


def write_runs():
    for name, config in RUNS.items():
        main([f"--config={config}", *FLAGS, f"--workdir={name}"])
        main(["export", f"--workdir={name}", f"--output={name}-export"])
        predict(name, f"{name}-predicted")
        write_reports(name)
        # These are large, or hold the names of the machine that made them.
        Path(f"{name}-export/program.jaxexport").unlink()
        for part in "figures", "tensorboard":
            shutil.rmtree(Path(name, part))
    predict("grounded", "grounded-benchmark-predicted", "--config.decode.style=benchmark")

    run_epoch = Trainer.run_epoch

    def stop_in_epoch_4(trainer, state, epoch):
        return sys.exit() if epoch == 4 else run_epoch(trainer, state, epoch)

    with mock.patch.object(Trainer, "run_epoch", stop_in_epoch_4), contextlib.suppress(SystemExit):
        main(["--config=demo:grounded", *FLAGS, "--workdir=stopped"])
    assert Path("stopped/checkpoints/3").exists()
    shutil.rmtree("stopped/tensorboard", ignore_errors=True)


def interface():
    """Every flag, and every config's values as changes from the plain config."""

    def values(spec):
        return dict(flatten(load_config(spec)[0].to_dict()))

    commands = build_parser()._subparsers._group_actions[0].choices
    plain = values("iu_xray")
    specs = [f"{config}:{name}" for config in ("iu_xray", "demo") for name in sorted(systems())]
    return {
        "flags": {
            name: {flag: a.choices for a in parser._actions for flag in a.option_strings}
            for name, parser in commands.items()
        },
        "plain": {key: value for key, value in plain.items() if not key.startswith("model.")},
        "configs": {
            spec: {k: v for k, v in values(spec).items() if k not in plain or v != plain[k]}
            | {k: v for k, v in values(spec).items() if k.startswith("model.")}
            for spec in [*specs, "custom", "mimic_cxr", "iu_xray_quick"]
        },
    }


def pack(folder, output, paths):
    """Where a file names one of `paths`, the archive has /synthetic in its place."""
    for file in folder.rglob("*"):
        if file.suffix in (".csv", ".html", ".json", ".txt"):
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
            write_runs()
        shutil.copytree("configs", folder / "configs", ignore=shutil.ignore_patterns("__*"))
        for page, name in EXAMPLES.items():
            [code] = re.findall(r"```python\n(.*?)```", Path(f"docs/{page}.md").read_text(), re.S)
            (folder / f"{name}.py").write_text(code)
        pack(folder, output / "stored.tar.xz", [folder, cache_dir()])
