"""Tiny Llamas, saved by `transformers` as a published one is."""

import pytest

from cxr_jax.text.subwords import tiny_tokenizer

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def save_llama(folder, seed=0, dtype="float32", kind="llama", **changes):
    """Saves it in shards, with noise on every weight so that ones and zeros hide nothing."""
    torch = pytest.importorskip("torch", reason="needs the torch extra")
    transformers = pytest.importorskip("transformers", reason="needs the torch extra")
    sizes = {"vocab_size": 512, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": 2, "initializer_range": 0.2}
    sizes |= {"bos_token_id": 0, "eos_token_id": 1}
    torch.manual_seed(seed)
    config = transformers.AutoConfig.for_model(kind, **sizes | changes)
    model = transformers.AutoModelForCausalLM.from_config(config)
    for weight in model.parameters():
        weight.data += 0.1 * torch.randn_like(weight)
    model.to(getattr(torch, dtype)).save_pretrained(folder, max_shard_size="30kB")
    tiny_tokenizer().save(str(folder / "tokenizer.json"))
    return folder
