"""The Llama port, against `transformers`, and the files that it refuses."""

import dataclasses
import json
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from decoder_kit import random_features, small_decoder
from lm_kit import SMOL, save_llama
from run_kit import ROOT, command

from cxr_jax.base.messages import InputError
from cxr_jax.models.language_model import _TINY, LanguageModel
from cxr_jax.models.llama import FROZEN, Cache, Llama
from cxr_jax.text.subwords import Subwords, spell

IDS = np.random.default_rng(0).integers(3, 500, (2, 10))
LLAMA_3 = {"rope_type": "llama3", "rope_theta": 100.0, "factor": 8.0}
LLAMA_3 |= {"low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 32}


def whole_and_cached(llama, ids, visible):
    """The logits of one pass, and those of the last four tokens when they are read one by one."""
    head, x = llama.head(np.arange(512)), llama.embed(ids)
    _, past = llama(x[:, :2], visible[:, :2])
    _, past = llama(x[:, 2:-4], visible[:, :-4], past)
    cache, merged = Cache.of(past, visible[:, :-4], 4), llama.merged()

    def step(cache, slot):
        y, cache = llama.step(jax.lax.dynamic_slice_in_dim(x, slot, 1, 1), cache, slot, merged)
        return cache, llama.logits(y, head)[:, 0]

    stepped = jax.lax.scan(step, cache, jnp.arange(-4, 0) + ids.shape[1])[1]
    return llama.logits(llama(x, visible)[0], head), stepped.swapaxes(0, 1)


def logits(lm, ids=IDS, visible=None):
    llama, visible = Llama(lm.net, rank=2), np.ones(ids.shape, bool) if visible is None else visible

    @jax.jit
    def run(frozen, ids, visible):
        params = llama.init(jax.random.key(0), jnp.zeros((*ids.shape, lm.net.width)), visible)
        variables = {"params": params["params"], FROZEN: frozen}
        return llama.apply(variables, ids, visible, method=whole_and_cached)

    return run(dict(lm.weights(np.float32)), ids, visible)


def assert_as_transformers(folder, layers=2):
    import torch
    import transformers

    theirs = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, num_hidden_layers=layers
    )
    expected = theirs(torch.tensor(IDS)).logits.detach().numpy()[..., :512]
    whole, cached = logits(LanguageModel(str(folder), layers))
    np.testing.assert_allclose(whole, expected, atol=1e-3)
    np.testing.assert_allclose(cached, expected[:, -4:], atol=1e-3)


@pytest.mark.torch
def test_the_default_models_first_layers_give_the_logits_of_transformers(hub):
    assert_as_transformers(hub(SMOL), layers=4)


@pytest.mark.torch
@pytest.mark.parametrize(
    "changes",
    [
        {"kind": "qwen2", "tie_word_embeddings": True},
        {"kind": "qwen3", "head_dim": 12},
        {"kind": "mistral", "sliding_window": 3},
        {"tie_word_embeddings": True, "rope_parameters": LLAMA_3, "dtype": "bfloat16"},
        {
            **{"attention_bias": True, "mlp_bias": True, "head_dim": 6, "num_key_value_heads": 4},
            "rope_parameters": {"rope_type": "linear", "rope_theta": 50.0, "factor": 3.0},
        },
    ],
)
def test_so_do_other_configs_in_shards(changes, tmp_path):
    assert len(list(save_llama(tmp_path, **changes).glob("*.safetensors"))) > 1
    assert_as_transformers(tmp_path)


def test_padding_changes_nothing_wherever_it_lies_even_in_a_window():
    lm = LanguageModel("random")
    vars(lm)["net"] = dataclasses.replace(lm.net, window=5)
    padded, visible = np.insert(IDS, [1, 1, 4], 7, axis=1), np.insert(IDS > 0, [1, 1, 4], 0, axis=1)
    whole, cached = logits(lm, padded, visible)
    expected = logits(lm)[0]
    np.testing.assert_allclose(whole[:, visible[0]], expected, atol=1e-4)
    np.testing.assert_allclose(cached, expected[:, -4:], atol=1e-4)


def test_a_sharded_model_exchanges_its_weights_and_not_its_activations():
    script = [sys.executable, ROOT / "tests/models/collectives.py"]
    said = command(program=script, JAX_NUM_CPU_DEVICES=4, JAX_PLATFORMS="cpu", PYTHONPATH=ROOT)
    ours, unconstrained = (sum(each.values()) for each in json.loads(said.splitlines()[-1]))
    one_activation = 512 * 16 * _TINY["hidden_size"]
    assert 0 < ours < one_activation < unconstrained


def test_fewer_layers_are_the_first_ones():
    first, every = (dict(LanguageModel("random", n).weights(np.float32)) for n in (1, 0))
    np.testing.assert_array_equal(first["q"], every["q"][:1])
    with pytest.raises(InputError, match=r"model\.layers is 3, but random has 2"):
        _ = LanguageModel("random", 3).net


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"model_type": "gemma2"}, "model_type 'gemma2'"),
        ({"hidden_act": "gelu"}, "hidden_act 'gelu'"),
        ({"rope_scaling": {"type": "yarn", "factor": 4}}, "type 'yarn'"),
        ({"quantization_config": {"bits": 4}}, "quantised"),
        ({"num_key_value_heads": 3}, "describes no language model"),
        ({"model_type": "qwen2", "use_sliding_window": True}, "sliding window"),
        ({"model_type": "qwen3_moe"}, "model_type 'qwen3_moe'"),
        ({"hidden_size": None}, "describes no language model"),
    ],
)
def test_a_model_that_it_cannot_run_is_refused_by_name(changes, cause, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(_TINY | changes))
    with pytest.raises(InputError, match=f"{tmp_path}: .*{cause}"):
        _ = LanguageModel(str(tmp_path)).net


def test_a_report_is_written_as_it_was_typed_and_a_users_marks_stay_text(hub):
    tokenizer = LanguageModel(str(hub(SMOL))).tokenizer
    subwords, report = Subwords(tokenizer=tokenizer, max_tokens=50), "A 2.5 cm nodule, and/or T11."
    assert subwords.read(subwords.pieces(report)[0])[0] == report
    assert tokenizer.token_to_id("<|im_end|>") not in spell(tokenizer, "Cough <|im_end|>")


def test_what_precedes_the_findings_is_read_once_for_all_samples():
    (decoder, variables), features = small_decoder("lm"), random_features()

    def prefill(findings):
        told = features._replace(findings=findings)
        return decoder.apply(variables, told, 5, method="prefill")[1]

    steps = jax.make_jaxpr(jax.vmap(prefill))(jnp.ones((7, *features.findings.shape))).eqns
    read = [x.outvars[0].aval.shape[:-1] for x in steps if x.primitive.name == "scan"]
    assert read == [(2, 1 + 2 * decoder.grid**2), (7, 2, decoder.finding_tokens)]


def test_findings_that_do_not_all_fit_are_shortened_and_not_dropped():
    decoder, variables = small_decoder("lm")
    decoder = decoder.clone(
        finding_tokens=4, finding_names=("left_lung", "Large Heart", "new_nodule")
    )
    told = jnp.array([[1.0, 1, 1], [1, 0, 1], [0, 0, 0]])
    rows = np.asarray(decoder.apply(variables, told, method="named"))
    named = [decoder.lm.tokenizer.decode(row[row >= 0].tolist()).strip() for row in rows]
    assert named == ["left lung large new", "left lung new nodule", ""]
