"""The mechanism that defines each transformer, and the port of GPT-2."""

import functools
import json
import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from decoder_kit import FINDINGS, TOKENS, WORDS, random_features
from encoder_kit import save_shards
from flax.traverse_util import flatten_dict, unflatten_dict
from safetensors.numpy import load_file, save_file

from cxr_jax.base.devices import cast
from cxr_jax.base.messages import InputError
from cxr_jax.models.decoders import get_system
from cxr_jax.models.decoders.cdgpt2 import GPT2, load_gpt2
from cxr_jax.models.transformer import Size, blank_caches
from cxr_jax.text.vocabulary import BOS, EOS

WIDTH, HEADS, LAYERS = 16, 2, 2
FEATURES = random_features()
PIECES = ["<|endoftext|>", "Ġ", "Ġh", *".<>aceghklnrstu"]  # Ġ is a space


def make_decoder(name, **changes):
    options = {"width": WIDTH, "heads": HEADS, "layers": LAYERS, **changes}
    return get_system(name).decoder(words=WORDS, num_findings=FINDINGS, **options)


def random_params(decoder):
    """None is zero, so that every path carries a signal."""
    shapes = jax.eval_shape(decoder.init, jax.random.key(0), FEATURES, TOKENS)["params"]
    rng = np.random.default_rng(0)
    return jax.tree.map(lambda x: np.float32(rng.normal(0, 0.3, x.shape)), shapes)


@functools.cache
def compiled(name):
    decoder = make_decoder(name)
    return jax.jit(decoder.apply), flatten_dict(random_params(decoder), sep="/")


def run(name, edits=(), features=FEATURES, tokens=TOKENS):
    """Logits and losses, after each `pattern: edit` has changed the parameters that it matches."""
    apply, params = compiled(name)
    for pattern, edit in dict(edits).items():
        matches = {key: edit(x) for key, x in params.items() if re.search(pattern, key)}
        assert matches, pattern
        params = params | matches
    return apply({"params": unflatten_dict(params, sep="/")}, features, tokens)


def differ(first, second):
    return np.abs(first[0] - second[0]).max() > 1e-5


def hears_an_earlier_word(edits):
    """Whether R2Gen's last logits depend on its first word, when self-attention is silenced."""
    edits, other = {"text/out": np.zeros_like, **edits}, np.array(TOKENS)
    other[:, 1] = 7
    first, second = (run("r2gen", edits, tokens=x)[0][:, -1] for x in (TOKENS, other))
    return np.abs(first - second).max() > 1e-5


def test_r2gen_memory_carries_words_to_the_gains_and_the_biases():
    assert hears_an_earlier_word({"gain/kernel": np.zeros_like})
    assert hears_an_earlier_word({"bias/kernel": np.zeros_like})
    assert not hears_an_earlier_word({"(gain|bias)/kernel": np.zeros_like})


@pytest.mark.parametrize("layer", range(LAYERS))
@pytest.mark.parametrize("norm", range(3))
def test_r2gen_conditions_every_norm(layer, norm):
    edits = {f"decoder_{layer}/norms_{norm}/gain_hidden/kernel": np.negative}
    assert differ(run("r2gen"), run("r2gen", edits))


def test_r2gen_gates_rule_the_memory():
    def gates(write, keep):
        return {"word_gates/bias": lambda _: np.float32(50 * np.repeat([write, keep], WIDTH))}

    assert hears_an_earlier_word(gates(write=1, keep=1))
    assert not hears_an_earlier_word(gates(write=-1, keep=1))
    assert differ(run("r2gen", gates(write=1, keep=1)), run("r2gen", gates(write=1, keep=-1)))


@pytest.mark.parametrize("layer", range(LAYERS))
@pytest.mark.parametrize("signs", [(-1, 1), (1, -1)], ids=["keys", "values"])
def test_meshed_memory_encoder_reads_its_slots(layer, signs):
    edits = {f"encoder_{layer}/slots": lambda x: x * np.float32(np.repeat(signs, WIDTH))}
    assert differ(run("meshed_memory"), run("meshed_memory", edits))


def test_meshed_memory_reads_each_encoder_layer_through_its_own_gate():
    def matters(level, shut):
        edits = {f"gates_{shut}/bias": lambda x: x - 100}
        changed = edits | {f"encoder_{level}/FeedForward_0/down": np.negative}
        return differ(run("meshed_memory", edits), run("meshed_memory", changed))

    assert matters(level=0, shut=1)
    assert matters(level=1, shut=0)
    assert not matters(level=1, shut=1)


@pytest.mark.parametrize("layer", range(LAYERS))
@pytest.mark.parametrize(("path", "field"), [("regions", "regions"), ("tags", "vector")])
def test_cdgpt2_attends_to_regions_and_predicted_tags_in_every_layer(layer, path, field):
    other = FEATURES._replace(**{field: getattr(random_features(1), field)})
    one_layer, no_layer = {f"from_{path}_{1 - layer}": np.zeros_like}, {path: np.zeros_like}
    assert differ(run("cdgpt2", one_layer), run("cdgpt2", one_layer, other))
    assert not differ(run("cdgpt2", no_layer), run("cdgpt2", no_layer, other))


@pytest.mark.parametrize("name", ["r2gen", "meshed_memory", "cdgpt2"])
def test_true_findings_reach_only_the_tag_loss(name):
    logits, losses = run(name)
    blind_logits, blind_losses = run(name, features=FEATURES._replace(findings=jnp.zeros((2, 3))))
    np.testing.assert_array_equal(logits, blind_logits)
    assert list(losses) == (["tags"] if name == "cdgpt2" else [])
    assert all((losses[key] != blind_losses[key]).all() for key in losses)


@pytest.mark.parametrize("name", ["r2gen", "meshed_memory", "cdgpt2"])
def test_the_order_of_views_does_not_matter(name):
    regions, mask = (jnp.roll(x, 4, axis=1) for x in (FEATURES.regions, FEATURES.mask))
    swapped = FEATURES._replace(regions=regions, mask=mask)
    np.testing.assert_allclose(run(name)[0], run(name, features=swapped)[0], atol=1e-4)


@pytest.mark.parametrize("changes", [{"heads": 3}, {"width": 15}])
def test_impossible_sizes_are_refused(changes):
    with pytest.raises(InputError, match=r"model\.heads"):
        random_params(make_decoder("r2gen", **changes))


@pytest.fixture
def checkpoint(tmp_path):
    """A tiny GPT-2 with random weights, saved as Hugging Face saves one."""
    shapes = {"wte": (len(PIECES), WIDTH), "wpe": (1024, WIDTH), "ln_f": (WIDTH,)}
    for n in range(LAYERS):
        shapes |= {f"h.{n}.ln_1": (WIDTH,), f"h.{n}.ln_2": (WIDTH,)}
        shapes |= {f"h.{n}.attn.c_attn": (WIDTH, 3 * WIDTH), f"h.{n}.attn.c_proj": (WIDTH, WIDTH)}
        shapes |= {f"h.{n}.mlp.c_fc": (WIDTH, 4 * WIDTH), f"h.{n}.mlp.c_proj": (4 * WIDTH, WIDTH)}
    rng, tensors = np.random.default_rng(0), {}
    for name, shape in shapes.items():
        tensors[f"transformer.{name}.weight"] = np.float32(rng.normal(0, 0.5, shape))
        if name not in ("wte", "wpe"):
            tensors[f"transformer.{name}.bias"] = np.float32(rng.normal(0, 0.5, shape[-1]))
    save_file(tensors, tmp_path / "model.safetensors")
    config = {"n_embd": WIDTH, "n_head": HEADS, "n_layer": LAYERS, "vocab_size": len(PIECES)}
    (tmp_path / "config.json").write_text(json.dumps(config))
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    tokenizer = {
        "version": "1.0",
        "added_tokens": [{"id": 0, "content": PIECES[0], "special": True, **flags}],
        "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True},
        "model": {"type": "BPE", "vocab": {x: n for n, x in enumerate(PIECES)}, "merges": ["Ġ h"]},
    }
    (tmp_path / "tokenizer.json").write_text(json.dumps(tokenizer))
    return tmp_path


def plain_gpt2(tensors, tokens, layers):
    """GPT-2 in NumPy and float64, for one text, straight from the checkpoint's tensors."""

    def get(name):
        return np.float64(tensors[f"transformer.{name}"])

    def dense(name, x):
        return x @ get(f"{name}.weight") + get(f"{name}.bias")

    def norm(name, x):
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
        return x * get(f"{name}.weight") + get(f"{name}.bias")

    def head(query, key, value):
        weights = np.tril(np.exp(query @ key.T / np.sqrt(WIDTH / HEADS)))
        return weights / weights.sum(-1, keepdims=True) @ value

    x = get("wte.weight")[tokens] + get("wpe.weight")[: len(tokens)]
    for n in range(layers):
        parts = np.hsplit(dense(f"h.{n}.attn.c_attn", norm(f"h.{n}.ln_1", x)), 3 * HEADS)
        x += dense(f"h.{n}.attn.c_proj", np.hstack([head(*parts[h::HEADS]) for h in range(HEADS)]))
        h = dense(f"h.{n}.mlp.c_fc", norm(f"h.{n}.ln_2", x))
        h = h / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (h + 0.044715 * h**3)))
        x += dense(f"h.{n}.mlp.c_proj", h)
    return norm("ln_f", x) @ get("wte.weight").T


def ported_logits(folder, size, layers, tokens):
    params = load_gpt2(str(folder), size, layers)
    model = GPT2(len(params["words"]["embedding"]), size)
    caches = blank_caches(size, layers, *tokens.shape, jnp.float32)
    with jax.default_matmul_precision("highest"):
        return jax.jit(model.apply)({"params": params}, [()] * layers, caches, tokens, 0)[1]


@pytest.mark.parametrize("layers", [1, LAYERS])
def test_the_port_equals_a_plain_gpt2(checkpoint, layers):
    tensors = load_file(checkpoint / "model.safetensors")
    logits = ported_logits(checkpoint, Size(width=WIDTH, heads=HEADS), layers, TOKENS)
    np.testing.assert_allclose(logits, [plain_gpt2(tensors, x, layers) for x in TOKENS], atol=2e-5)


def test_a_gpt2_in_shards_and_without_its_head_is_the_same(checkpoint):
    whole = load_gpt2(str(checkpoint), Size(width=WIDTH, heads=HEADS), LAYERS)
    tensors = load_file(checkpoint / "model.safetensors")
    (checkpoint / "model.safetensors").unlink()
    save_shards({k.removeprefix("transformer."): x for k, x in tensors.items()}, checkpoint)
    sharded = load_gpt2(str(checkpoint), Size(width=WIDTH, heads=HEADS), LAYERS)
    jax.tree.map(np.testing.assert_array_equal, sharded, whole)


def test_the_port_equals_the_original_distilgpt2(hub):
    transformers = pytest.importorskip("transformers", reason="the original needs transformers")
    torch = pytest.importorskip("torch", reason="the original needs torch")
    folder, tokens = (
        hub("distilbert/distilgpt2"),
        np.random.default_rng(0).integers(50257, size=(2, 24)),
    )
    with torch.no_grad():
        original = transformers.GPT2LMHeadModel.from_pretrained(folder).eval()
        expected = original(torch.from_numpy(tokens)).logits.numpy()
    logits = ported_logits(folder, Size(width=768, heads=12), 6, tokens)
    print(f"largest error {np.abs(logits - expected).max():.1e} in {np.abs(expected).max():.0f}")
    np.testing.assert_allclose(logits, expected, atol=1e-3)


def test_cdgpt2_starts_from_the_checkpoint_and_spells_words_in_pieces(checkpoint):
    decoder = make_decoder("cdgpt2", weights=str(checkpoint), layers=1)
    fresh = random_params(decoder)
    params, tensors = decoder.pretrained(fresh), load_file(checkpoint / "model.safetensors")
    assert jax.tree.map(np.shape, params) == jax.tree.map(np.shape, fresh)
    assert params["tags"] is fresh["tags"]
    np.testing.assert_array_equal(
        params["gpt2"]["block0"]["feed_forward"]["up"]["kernel"],
        tensors["transformer.h.0.mlp.c_fc.weight"],
    )
    pieces_of = {"heart": ["Ġh", *"eart"], "lungs": "Ġlungs", ".": "."}
    for word, pieces in (pieces_of | {WORDS[BOS]: PIECES[:1], WORDS[EOS]: PIECES[:1]}).items():
        rows = tensors["transformer.wte.weight"][[PIECES.index(piece) for piece in pieces]]
        embedding = params["gpt2"]["words"]["embedding"][WORDS.index(word)]
        np.testing.assert_allclose(embedding, rows.mean(0), atol=1e-6)


@pytest.mark.parametrize("name", ["model.safetensors", "config.json", "tokenizer.json"])
@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_text("{")])
def test_a_missing_or_broken_file_is_named(checkpoint, name, damage):
    damage(checkpoint / name)
    with pytest.raises(InputError, match=name):
        make_decoder("cdgpt2", weights=str(checkpoint)).pretrained({})


@pytest.mark.parametrize("changes", [{"width": 32}, {"heads": 4}, {"layers": 3}])
def test_a_size_that_the_checkpoint_lacks_is_refused(checkpoint, changes):
    with pytest.raises(InputError, match=r"Set model\.width=16, model\.heads=2 .* up to 2"):
        make_decoder("cdgpt2", weights=str(checkpoint), **changes).pretrained({})


def test_random_weights_are_used_only_when_named():
    assert get_system("cdgpt2").decoder(WORDS, FINDINGS).weights == "distilbert/distilgpt2"
    assert make_decoder("cdgpt2", weights="random").pretrained({"gpt2": 1}) == {"gpt2": 1}


def test_a_text_past_the_positions_of_gpt2_is_refused():
    with pytest.raises(InputError, match="at most 1024"):
        tokens = np.ones((2, 1025), int)
        jax.eval_shape(make_decoder("cdgpt2").init, jax.random.key(0), FEATURES, tokens)


def test_gpt2_logits_stay_in_float32():
    decoder = make_decoder("cdgpt2")
    params, features = cast((compiled("cdgpt2")[1], FEATURES), jnp.bfloat16)
    variables = {"params": unflatten_dict(params, sep="/")}
    assert jax.eval_shape(decoder.apply, variables, features, TOKENS)[0].dtype == jnp.float32
