"""Scores from outside the package, through the command line."""

import json
import re

import pytest
from run_kit import ROOT, own_registries

from cxr_jax.base import plugins
from cxr_jax.cli import main
from cxr_jax.evaluation import custom_scores


@pytest.fixture(autouse=True)
def forget_what_is_registered():
    with own_registries():
        yield


def example(name, folder):
    """The one in docs/plugins.md that registers this score."""
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/plugins.md").read_text(), re.S)
    (code,) = (block for block in blocks if f'@register_score("{name}"' in block)
    (folder / "example.py").write_text(code)
    return folder / "example.py"


@pytest.fixture
def score(tmp_path, capsys):
    (tmp_path / "ours.csv").write_text("id,report\na,The heart is enlarged.\nb,No effusion.\n")
    (tmp_path / "true.csv").write_text(
        "id,report\na,Enlarged heart.\nb,Pleural effusion is absent.\n"
    )

    def run(*flags):
        files = f"--predictions={tmp_path}/ours.csv", f"--references={tmp_path}/true.csv"
        main(["score", *files, *flags])
        return json.loads(capsys.readouterr().out)

    return run


def test_the_example_of_a_corpus_score_with_two_values(score, tmp_path):
    scores = score(f"--plugin={example('words', tmp_path)}")
    assert (scores["words_precision"], scores["words_recall"]) == (0.5, 0.5)
    assert scores["intervals"]["words_recall"] == [0.25, 1]
    assert scores["paired"]["shuffled"]["words_recall"]["difference"] == pytest.approx(1 / 3)


def test_an_installed_plugin_adds_a_corpus_score(score, tmp_path, monkeypatch):
    info = tmp_path / "words-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: words\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[cxr_jax.plugins]\nwords = counting_words\n")
    (tmp_path / "counting_words.py").write_text(
        "from cxr_jax.evaluation.custom_scores import register_score\n"
        "register_score('words', per_study=False)(lambda ours, _: len(' '.join(ours).split()))\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(plugins, "_entry_points", plugins._entry_points.__wrapped__)
    scores = score()
    assert scores["words"] == 6 and "words" not in scores["intervals"]


@pytest.mark.parametrize(
    ("name", "function", "cause"),
    [
        ("mine", lambda *_: [1.0], "one finite number for each study"),
        ("mine", lambda *_: 1 / 0, "ZeroDivisionError"),
        ("cider", lambda *_: [1.0, 1.0], "cannot be named cider"),
    ],
)
def test_a_faulty_score_gets_one_message(score, name, function, cause):
    custom_scores.register_score(name)(function)
    with pytest.raises(SystemExit, match=cause):
        score()
