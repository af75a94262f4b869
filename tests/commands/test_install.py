"""Installed outside the checkout, the package has its commands, configs, pages and model."""

import os
import shutil
import subprocess
import sys

from run_kit import ROOT


def run(*words, **options):
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def git_url(source):
    identity = "-c", "user.name=test", "-c", "user.email=test@example.invalid"
    for words in ["init"], ["add", "."], [*identity, "commit", "--message=Test"]:
        run("git", *words, cwd=source)
    return f"git+{source.as_uri()}"


def files(folder):
    found = (path for path in folder.rglob("*") if "__pycache__" not in path.parts)
    return {path.relative_to(folder): path.read_bytes() for path in found if path.is_file()}


def test_an_install_from_a_git_url_has_every_file_and_both_commands(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for name in "cxr_jax", "configs":
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in "pyproject.toml", "README.md", "LICENSE", ".gitignore":
        shutil.copy(ROOT / name, source)
    offline = "--no-deps", "--no-index", "--no-build-isolation", "--no-compile"
    run(sys.executable, "-m", "pip", "install", *offline, f"--target={site}", git_url(source))
    shutil.rmtree(source)

    configs = {"configs" / path: data for path, data in files(ROOT / "configs").items()}
    assert files(site / "cxr_jax") == files(ROOT / "cxr_jax") | configs
    outside = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    assert "iu_xray_nih" in run(sys.executable, "-m", "cxr_jax", "--help", **outside)
    assert "phantoms = 1000" in run(
        sys.executable, site / "bin/cxr-jax", "config", "demo", **outside
    )
