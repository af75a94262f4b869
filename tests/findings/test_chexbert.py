"""CheXbert's code, on a checkpoint of the real one's form: BERT with random heads."""

import csv
import json
import os
import sys
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
from invented_reports import report_of
from sklearn.metrics import f1_score

from cxr_jax.base.messages import InputError
from cxr_jax.evaluation.controls import blind_controls
from cxr_jax.evaluation.scorer import Scorer
from cxr_jax.findings import chexbert
from cxr_jax.findings.labeler import Status
from cxr_jax.findings.labelers import asserted_by, get_labeler
from cxr_jax.findings.names import GROUPS
from cxr_jax.text.protocols import get_protocol
from cxr_jax.text.vocabulary import Vocabulary

torch = pytest.importorskip("torch", reason="needs the `chexbert` extra")
transformers = pytest.importorskip("transformers", reason="needs the `chexbert` extra")
pytestmark = pytest.mark.torch

LAYERS = int(os.environ.get("CXR_JAX_TEST_BERT_LAYERS", 1))  # of BERT's 12
HEADS = [
    "Enlarged Cardiomediastinum",
    "Cardiomegaly",
    "Lung Opacity",
    "Lung Lesion",
    "Edema",
    "Consolidation",
    "Pneumonia",
    "Atelectasis",
    "Pneumothorax",
    "Pleural Effusion",
    "Pleural Other",
    "Fracture",
    "Support Devices",
    "No Finding",
]
MEANINGS = [Status.ABSENT, Status.PRESENT, Status.ABSENT, Status.UNCERTAIN]
TEXTS = [
    *map(report_of, range(8)),
    "",
    "NO  PNEUMOTHORAX.\n\tÖdem?",
    "Tube in place. " * 140 + "Large effusion. " * 40,  # past 512 tokens
    "Emphysema, with a calcified granuloma.",
]


def first_token(weights, tokenizer, text):
    """BERT, written out for one text with no padding."""
    functional = torch.nn.functional

    def dense(x, name):
        return functional.linear(x, weights[f"{name}.weight"], weights[f"{name}.bias"])

    def norm(x, name):
        scale, shift = (weights[f"{name}.LayerNorm.{part}"] for part in ("weight", "bias"))
        return functional.layer_norm(x, (768,), scale, shift, 1e-12)

    ids = tokenizer.convert_tokens_to_ids(["[CLS]", *tokenizer.tokenize(text)[:510], "[SEP]"])
    rows = {"word": ids, "position": slice(len(ids)), "token_type": 0}
    x = sum(weights[f"embeddings.{kind}_embeddings.weight"][at] for kind, at in rows.items())
    x = norm(x, "embeddings")
    for layer in (f"encoder.layer.{index}" for index in range(LAYERS)):
        q, k, v = (
            dense(x, f"{layer}.attention.self.{part}").view(-1, 12, 64).transpose(0, 1)
            for part in ("query", "key", "value")
        )
        mixed = ((q @ k.mT / 8).softmax(-1) @ v).transpose(0, 1).flatten(1)
        x = norm(x + dense(mixed, f"{layer}.attention.output.dense"), f"{layer}.attention.output")
        wide = functional.gelu(dense(x, f"{layer}.intermediate.dense"))
        x = norm(x + dense(wide, f"{layer}.output.dense"), f"{layer}.output")
    return x[0]


@pytest.fixture(scope="module")
def made(hub, tmp_path_factory):
    """The checkpoint, and each text's labels by the reference above."""
    folder = hub("google-bert/bert-base-uncased")
    weights = transformers.BertModel.from_pretrained(folder, num_hidden_layers=LAYERS).state_dict()
    tokenizer = transformers.BertTokenizer.from_pretrained(folder)
    vectors = torch.stack([first_token(weights, tokenizer, text) for text in TEXTS])
    saved = {f"module.bert.{name}": tensor for name, tensor in weights.items()}
    saved["module.bert.embeddings.position_ids"] = torch.arange(512)[None]  # as old files have
    generator, labels = torch.Generator().manual_seed(0), [{} for _ in TEXTS]
    for index, name in enumerate(HEADS):
        weight = torch.randn(2 if name == "No Finding" else 4, 768, generator=generator)
        bias = -weight @ vectors[:8].mean(0)  # so that the class depends on the text
        saved |= {f"module.linear_heads.{index}.weight": weight}
        saved |= {f"module.linear_heads.{index}.bias": bias}
        for row, chosen in zip(labels, (vectors @ weight.T + bias).argmax(1), strict=True):
            row[name] = MEANINGS[chosen]
    file = tmp_path_factory.mktemp("chexbert") / "chexbert.pth"
    torch.save({"epoch": 1, "model_state_dict": saved, "optimizer_state_dict": {}}, file)
    yield file, dict(zip(TEXTS, labels, strict=True))
    file.unlink()


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CXR_JAX_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def labeler(made):
    return get_labeler(f"chexbert:{made[0]}")


def test_a_padded_batch_is_labelled_as_the_reference_labels_each_text(made, labeler):
    assert labeler.label(TEXTS, HEADS) == list(made[1].values())
    assert len({tuple(labels.values()) for labels in made[1].values()}) > 8


def test_groups_follow_their_observations_and_the_rules_answer_for_the_rest(made, labeler):
    texts = [*TEXTS[:8], TEXTS[-1]]
    found = labeler.label(texts, [*GROUPS, "pneumothorax", "pleural_effusion"])
    for ours, theirs in zip(found, map(made[1].get, texts), strict=True):
        assert ours["effusion"] == ours["pleural_effusion"] == theirs["Pleural Effusion"]
        assert ours["pneumothorax"] == theirs["Pneumothorax"]
        parts = {theirs[name] for name in ("Lung Opacity", "Consolidation", "Pneumonia")}
        assert ours["opacity"] == min(parts, key=["present", "uncertain", "absent"].index)
    assert [each["emphysema"] for each in found] == ["absent"] * 8 + ["present"]
    assert [each["nodule"] for each in found] == ["absent"] * 4 + ["present"] * 5


def test_a_text_is_labelled_once_and_is_not_stored(made, labeler, tmp_path, monkeypatch):
    from cxr_jax.findings.chexbert import Network

    seen, classify = [], Network.classify
    monkeypatch.setattr(Network, "classify", lambda *a: seen.extend(a[1]) or classify(*a))
    first = labeler.label(["Small effusion.", "Small\n effusion.", "Fine."], HEADS)
    assert get_labeler(f"chexbert:{made[0]}").label(["Fine.", "New."], HEADS)[0] == first[2]
    assert sorted(seen) == ["Fine.", "New.", "Small effusion."]
    (cache,) = (tmp_path / "cache/labels").iterdir()
    assert b"effusion" not in cache.read_bytes()
    cache.write_bytes(b"damaged" * 100)
    with pytest.raises(InputError, match="may be deleted"):
        labeler.label(["Fine."], HEADS)


@pytest.mark.parametrize("count", [2, 8], ids=["some observations never occur", "eight"])
def test_the_four_scores_compare_labels_of_prediction_and_reference(made, labeler, count):
    references, predictions = TEXTS[:count], [TEXTS[0], *TEXTS[2 : count + 1]]
    labels = [dict.fromkeys(GROUPS, True)] * count  # which have no say in these scores
    scorer = Scorer(references, labels, get_protocol("report"), Vocabulary([]), labeler=labeler)
    result = scorer.evaluate(predictions, blind_controls(predictions, GROUPS))
    for names in HEADS, ["Cardiomegaly", "Edema", "Consolidation", "Atelectasis", HEADS[9]]:
        true, ours = (
            [[made[1][text][name] != "absent" for name in names] for text in texts]
            for texts in (references, predictions)
        )
        for average in "micro", "macro":
            name = f"chexbert_{average}_f1_{len(names)}"
            expected = f1_score(true, ours, average=average, zero_division=0)
            assert result["test"][name] == pytest.approx(expected)
            low, high = result["test"]["intervals"][name]
            assert low < high and 0 < result["paired"]["everything"][name]["p"] <= 1


class Trap:
    def __reduce__(self):
        return Path.touch, (Path(os.environ["CXR_JAX_CACHE"]).with_name("ran"),)


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (lambda file: None, "no such file"),
        (lambda file: file.write_text("version https://git-lfs"), "not a whole PyTorch file"),
        (lambda file: torch.save({"model_state_dict": Trap()}, file), "of plain tensors"),
        (lambda file: torch.save({"weight": torch.ones(2)}, file), "not a CheXbert checkpoint"),
    ],
)
def test_another_file_is_refused_at_once_and_runs_nothing(hub, tmp_path, write, cause):
    hub("google-bert/bert-base-uncased")
    write(tmp_path / "other.pth")
    with pytest.raises(InputError, match=f"other.pth: .*{cause}"):
        get_labeler(f"chexbert:{tmp_path}/other.pth")
    assert not (tmp_path / "ran").exists()


def test_the_hubs_file_is_the_default_and_its_hash_is_the_name(made, labeler, monkeypatch):
    find = huggingface_hub.try_to_load_from_cache
    cached = {("StanfordAIMI/RRG_scorers", "chexbert.pth"): str(made[0])}
    monkeypatch.setattr(
        huggingface_hub, "try_to_load_from_cache", lambda *a: cached.get(a) or find(*a)
    )
    assert get_labeler("chexbert").name == labeler.name
    assert labeler.name.startswith(f"chexbert-{chexbert.file_sha256(made[0])[:8]}+rules-")


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(InputError, match=r"cxr-jax\[chexbert\]"):
        get_labeler("chexbert")


def test_the_real_checkpoint_gives_the_published_labels(shared):
    cached = huggingface_hub.try_to_load_from_cache(chexbert.HUB_MODEL, chexbert.HUB_FILE)
    if not isinstance(file := os.environ.get("CXR_JAX_CHEXBERT", cached), str):
        pytest.skip("needs the real chexbert.pth, in the hub's cache or at $CXR_JAX_CHEXBERT")
    studies = json.loads((shared / "iu_xray/r2gen_annotation.json").read_text())["val"]
    with (shared / "iu_xray/chexbert_labels.csv").open() as table:
        published = {row["id"]: row for row in csv.DictReader(table)}
    found = asserted_by(get_labeler(f"chexbert:{file}"), [s["report"] for s in studies], HEADS)
    ours = np.array([[name in each for name in HEADS] for each in found])
    theirs = np.array([[published[s["id"]][n] in ("1", "-1") for n in HEADS] for s in studies])
    # Not 1, since those who published them may have cleaned the text first.
    assert f1_score(theirs, ours, average="micro") > 0.95
