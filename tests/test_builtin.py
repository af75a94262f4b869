"""The built-in model holds only what it may, and the README's first screen works as written."""

import json
import re
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pytest
from run_kit import ROOT, save_phantom
from safetensors.numpy import load_file

import cxr_jax
from cxr_jax.cli import parse
from cxr_jax.config import load_config
from cxr_jax.store.folder import RunFolder
from cxr_jax.store.hub import BUILTIN, local_folder
from cxr_jax.text.vocabulary import SPECIALS

FOLDER = local_folder(BUILTIN)
README = (ROOT / "README.md").read_text()
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def test_it_is_small_and_holds_only_fitted_numbers_and_hashes():
    files = {file.name: file.stat().st_size for file in FOLDER.iterdir()}
    tensors = {"model.safetensors", "guards.safetensors"}
    assert files.keys() == {"README.md", "config.json", "seen.json", "vocabulary.json", *tensors}
    assert sum(files.values()) < 10_000_000
    assert json.loads((FOLDER / "vocabulary.json").read_text()) == list(SPECIALS)
    parts = {name.partition("/")[0] for name in load_file(FOLDER / "model.safetensors")}
    assert parts == {"classifier", "locator", "constants"}
    assert not re.search(r'"/|CXR\d|\.(png|jpg)', (FOLDER / "config.json").read_text())
    for seen in json.loads((FOLDER / "seen.json").read_text()):
        hashes = [x for each in seen.values() if isinstance(each, list) for x in each]
        assert hashes and all(re.fullmatch("[0-9a-f]{16}", x) for x in hashes)


def test_no_limit_would_clear_what_is_likelier_than_not():
    model = load_file(FOLDER / "model.safetensors")
    for name in "limit", "pneumothorax_limit":
        assert 0 < np.max(model[f"classifier/clearing/{name}"]) <= 0.5
    assert RunFolder(FOLDER).guards() and RunFolder(FOLDER).beat_blind_controls()


def test_the_readmes_commands_are_ones_that_exist():
    targets = re.findall(r"`?make (\w+)", README)
    assert {"report", "app", "test"} <= set(targets)
    subprocess.run(["make", "--dry-run", "FILM=x", *targets], cwd=ROOT, check=True)
    commands = re.findall(r"^python main\.py (.+)$", README, re.M)
    assert len(commands) == 3
    for line in commands:
        name, arguments = parse(shlex.split(line, comments=True))
        assert name == "score" or load_config(str(ROOT / arguments["config"]))


def test_the_readmes_python_and_its_command_give_one_report(hub, shared, tmp_path, monkeypatch):
    hub("facebook/dinov2-small")
    monkeypatch.chdir(tmp_path)
    shutil.copy(shared / "xray_files/dicom/RG1_J2KI.dcm", "scan.dcm")
    [code] = re.findall(r"```python\n(.*?)```", README, re.S)
    exec(code, names := {})
    report = names["report"]
    assert report.status == "ok" and "pneumothorax" in report.text
    assert 0 < report.acute_probability < 1 and report.acute in ("yes", "no", "uncertain")

    [line] = re.findall(r"`cxr-jax (predict [^`]+)`", README)
    command = [sys.executable, ROOT / "main.py", *line.split()]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert " ".join(report.text.split()) in " ".join(printed.split())
    assert [file.name for file in tmp_path.iterdir()] == ["scan.dcm"]


def test_it_withholds_noise_and_can_be_made_to_read_a_drawing(hub, tmp_path):
    hub("facebook/dinov2-small")
    model, noise = cxr_jax.load(), np.random.default_rng(0).random((256, 256))
    [withheld] = model.generate([noise])
    assert withheld.status == "withheld" and not withheld.acute and not withheld.probabilities
    [read] = model.generate([save_phantom(0, tmp_path / "drawn.png")], guards=False)
    assert len(read.probabilities) == 14 and "IMPRESSION:" in read.text


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text()):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.+)$", target.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", x).replace(" ", "-") for x in headings], link
