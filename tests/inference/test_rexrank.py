"""ReXrank's JSON, for `predict --studies` and for the submission's script. The file is invented."""

import json
import math
from pathlib import Path

import pytest
from PIL import Image
from run_kit import save_phantom

from cxr_jax import InputError
from cxr_jax.data.tables.rexrank import read_rexrank
from tools import rexrank_inference


def study(*files, views=None, key=0):
    return {
        "image_path": list(files),
        "key_image_path": files[key],
        "frontal_lateral": views or ["Frontal"] * len(files),
        "context": "Age: 50-60. Indication: cough.",
        "section_findings": math.nan,
        "section_impression": "Clear.",
        "report": "Impression: Clear.",
    }


@pytest.fixture
def listing(tmp_path):
    for number, name in enumerate("abcd"):
        save_phantom(5000 + number, tmp_path / f"p1/{name}.png")
    Image.new("L", (128, 128)).save(tmp_path / "p1/blank.png")
    three = "p1/b.png", "p1/c.png", "p1/d.png"
    studies = {
        "007": study("p1/a.png"),
        "three": study(*three, views=["Frontal", "Lateral", "Frontal"], key=2),
        "blank": study("p1/blank.png"),
    }
    (tmp_path / "in.json").write_text(json.dumps(studies))
    return tmp_path / "in.json"


def test_predict_takes_the_key_image_and_a_lateral(predict, listing, tmp_path):
    table = predict(tmp_path / "out", f"--studies={listing}", "--no_pictures")
    assert [row["id"] for row in table] == ["007", "three", "blank"]
    assert {Path(file).name for file in table[1]["images"].split(";")} == {"c.png", "d.png"}
    assert "b.png" in table[1]["warnings"]


def test_the_script_adds_a_prediction_to_every_study(loaded, grounded_run, listing, monkeypatch):
    monkeypatch.setattr(rexrank_inference, "Predictor", loaded)
    root, moved = listing.parent, listing.parent / "elsewhere/in.json"
    moved.parent.mkdir()
    flags = [f"--input_json_file={listing.rename(moved)}", f"--img_root_dir={root}"]
    flags += [f"--save_json_file={root}/out.json", f"--workdir={grounded_run}"]
    rexrank_inference.main(flags)
    results = json.loads((root / "out.json").read_text())
    texts = [each.pop("model_prediction") for each in results.values()]
    assert json.dumps(results) == moved.read_text()
    for text in texts:
        assert text.startswith("Findings: ") and " Impression: " in text and "\n" not in text

    (root / "p1/a.png").unlink()
    with pytest.raises(SystemExit, match="could not be used"):
        rexrank_inference.main(flags)
    results = json.loads((root / "out.json").read_text())
    assert [each["model_prediction"] for each in results.values()] == ["", *texts[1:]]


def test_other_json_is_left_to_the_table_reader_and_a_study_needs_images(tmp_path):
    for other in [{"id": "a", "image": "a.png"}], {"a": "a.png"}, {"a": {"image": "a.png"}}:
        (file := tmp_path / "in.json").write_text(json.dumps(other))
        assert read_rexrank(file) is None
    file.write_text(json.dumps({"a": study("a.png"), "b": {"image_path": [3]}}))
    assert read_rexrank(file).text("a", "section_findings") == ""
    with pytest.raises(InputError, match=r"in\.json: study b needs"):
        read_rexrank(file).images()
