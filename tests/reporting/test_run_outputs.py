"""Figures, TensorBoard scalars and the terminal's summary."""

import struct

import numpy as np
import pytest
from page_kit import (
    CAREFUL,
    HISTORY,
    HOSTILE,
    careful_report,
    classifier_run,
    invented_run,
    make_report,
    spots,
    withheld_report,
)
from PIL import Image
from tensorboardX.proto.event_pb2 import Event

from cxr_jax.reporting.figures import _fit, _lay_out, draw, save_figure
from cxr_jax.reporting.summary import format_summary
from cxr_jax.training.tensorboard import write_scalars


def lettering(report, title="study"):
    return {label.text: label.position for label in _lay_out(report, title).labels}


def test_evidence_leads_and_each_caption_stands_above_its_own_map(tmp_path):
    places = {"heart": (0, 1, 2), "left": (1, 3, 0), "apex": (1, 0, 3), "base": (0, 3, 3)}
    report = make_report(words=tuple(places), attention=spots(places.values()), warnings=("Odd.",))
    save_figure(tmp_path / "study.png", report, "study")
    mosaic = np.asarray(Image.open(tmp_path / "study.png").convert("RGB"), int)
    labels = lettering(report)
    assert {"Research output, not for clinical use", "Odd."} <= labels.keys()
    assert labels["Pleural effusion, 80%"][1] < labels["heart"][1]
    assert not any("nodule," in text for text in labels)  # it is not stated
    for word, place in (places | {"Pleural effusion, 80%": (1, 3, 0)}).items():
        left, baseline = labels[word]
        inked = (mosaic[baseline:, left] < 255).any(-1)
        side = inked[inked.argmax() :].argmin()
        views = mosaic[baseline + inked.argmax() :][:side, left : left + 2 * side]
        row, column = np.unravel_index(views.sum(-1).argmax(), views.shape[:2])
        assert (column // side, 4 * row // side, 4 * (column % side) // side) == place


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"words": ["$\\nosuch$"], "attention": spots([(0, 0, 0)])}, "$\\nosuch$"),
        ({"evidence": {}}, "Small effusion. No nodule."),
        ({"text": "", "words": [], "attention": spots([])}, "The report is empty."),
    ],
)
def test_figures_are_saved_whatever_the_words(tmp_path, changes, said):
    assert said in lettering(make_report(**changes), HOSTILE)
    path = tmp_path / "figures" / "study.1.png"
    save_figure(path, make_report(**changes), HOSTILE)
    with Image.open(path) as image:
        assert image.format == "PNG"
        assert np.asarray(image)[:50].min() < 50  # the title's ink


def test_a_careful_picture_keeps_its_lines_and_has_only_located_maps_and_no_attention():
    report = careful_report(words=("heart",), attention=spots([(0, 0, 0)]), located=("nodule",))
    texts = [label.text for label in _lay_out(report, "").labels]
    assert texts == [report.notice, *CAREFUL.splitlines(), "(input)"]
    asked = [label.text for label in _lay_out(report, "", all_maps=True).labels]
    assert {"Pleural effusion, 80%", "Not known to locate the finding: Pleural effusion."} < {
        *asked
    }


def test_a_withheld_study_is_drawn_with_its_cause_even_if_it_has_no_image():
    report = withheld_report(images=())
    assert {"There is no report: this study was withheld.", "It is a hip."} < {*lettering(report)}
    assert draw(report).height < 200


def test_long_words_are_whole_and_no_label_runs_into_the_next():
    words = ["cardiomediastinal", "pneumothorax", "w" * 500] * 10
    report = make_report(words=words, attention=np.ones((30, 2, 4, 4)))
    labels = _lay_out(report, "two\nlines " * 99).labels
    fitted = [_fit(label) for label in labels]
    assert {"cardiomediastinal", "pneumothorax"} <= {text for text, _ in fitted}
    for (text, font), label, following in zip(fitted, labels, labels[1:], strict=False):
        if label.position[1] == following.position[1]:
            assert label.position[0] + font.getlength(text) < following.position[0]


def read_scalars(folder):
    scalars = []
    for path in folder.glob("events.*"):
        data = path.read_bytes()
        while data:  # a record: its length, a checksum, the event, a checksum
            end = 12 + struct.unpack_from("<Q", data)[0]
            event, data = Event.FromString(data[12:end]), data[end + 4 :]
            scalars += [(v.tag, event.step, v.simple_value) for v in event.summary.value]
    return scalars


def test_scalars_hold_each_epoch_once_however_often_they_are_written(tmp_path):
    write_scalars(tmp_path, HISTORY[:3])
    next(tmp_path.iterdir()).rename(tmp_path / "events.out.tfevents.1.earlier")
    write_scalars(tmp_path, HISTORY)
    scalars = read_scalars(tmp_path)
    assert len(scalars) == len(HISTORY) * (len(HISTORY[0]) - 1)
    assert ("train/loss", 4, 0.5) in scalars
    assert ("val/cider", 2, 3.0) in scalars


def test_the_summary_sets_the_model_beside_its_controls():
    metrics = invented_run()[0]
    summary = format_summary(metrics)
    careful, row = (line for line in summary.splitlines() if line.startswith("BLEU-4"))
    assert careful.split()[1] == f"{metrics['careful']['bleu_4']:.3f}"
    assert f"mean AUC {metrics['test']['mean_auc']:.3f}" in summary
    columns = [metrics["test"], *metrics["controls"].values()]
    assert row.split()[1:] == [f"{scores['bleu_4']:.3f}" for scores in columns]
    assert "synthetic data" in summary
    assert " ".join(summary.split()).endswith(
        f"{metrics['verdict']} {metrics['signature']['text']}"
    )


def test_the_summary_of_a_run_without_a_decoder_is_whole_and_fits_a_terminal():
    lines = format_summary(classifier_run()).splitlines()
    assert max(map(len, lines)) <= 100
    for said in (
        "Left out: 5 studies",
        "would withhold them: 3",
        "Not assessed: Aort",
        "blind guess: Pleural effusion",
        "CheXbert micro F1 of 14",
        "RadGraph F1",
        "ward, held-out studies: 77, mean AUC",
    ):
        assert any(said in line for line in lines)
