"""The two configs that need a GPU, shrunk to the small encoder and a few phantoms."""

import json

import numpy as np
from run_kit import history, save_phantom
from site_kit import write_chestx_ray14

import cxr_jax
from cxr_jax.data.datasets.phantoms import draw_phantom
from cxr_jax.store.folder import RunFolder

SMALL = {"encoder.name": "small", "encoder.weights": "random", "encoder.image_size": 32}
SMALL |= {"encoder.finetune_blocks": 3}  # all of them


def test_r2gen_tunes_the_whole_encoder_from_augmented_pixels(tmp_path):
    entries = []
    for index in range(32):
        path = save_phantom(index, tmp_path / f"images/{index}.png")
        report = draw_phantom(index).report
        entries.append({"id": f"s{index}", "report": report, "image_path": [path.name]})
    file = tmp_path / "annotation.json"
    file.write_text(json.dumps({"train": entries[8:], "val": entries[:4], "test": entries[4:8]}))
    settings = {"data.source": file, "model.width": 8, "model.layers": 1, "model.heads": 2}
    settings |= {"train.epochs": 2, "train.learning_rate": 0.01}
    run = cxr_jax.train("iu_xray_r2gen", tmp_path / "run", overrides=SMALL | settings)

    system, (first, second) = RunFolder(run.folder).system({}, ()), history(run.folder)
    published = system.experiment.encoder.parts[0].load_params()
    tuned = system.weights.variables["params"]["tail"]
    assert not any(np.allclose(tuned[name]["kernel"], x["kernel"]) for name, x in published.items())
    assert second["val_loss"] < first["val_loss"] and "bleu_4" in run.metrics["test"]


def test_chestx_ray14_is_scored_on_its_official_split_and_its_own_labels(tmp_path):
    folder = write_chestx_ray14(tmp_path / "nih", 9000, 130)
    names = [f"{index}.png" for index in range(9000, 9130)]
    (folder / "train_val_list.txt").write_text("\n".join(names[:100]))
    (folder / "test_list.txt").write_text("\n".join(names[100:]))
    settings = {"data.source": folder, "classifier.epochs": 1}
    run = cxr_jax.train("chestx_ray14", tmp_path / "run", overrides=SMALL | settings)

    scores = run.metrics["test"]
    assert scores["studies"] == 30 and len(run.metrics["finding_names"]) == 14
    known = [x["auc"] for x in scores["findings"].values() if x["auc"] is not None]
    assert np.isclose(scores["mean_auc"], np.mean(known)) and scores["mean_auc"] > 0.6
