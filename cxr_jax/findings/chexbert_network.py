"""Runs CheXbert's network in PyTorch: BERT, and a linear head for each observation."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from tokenizers import Tokenizer
from transformers import BertConfig, BertModel

from cxr_jax.base.errors import InputError

MAX_TOKENS = 512
CLASSES = (4,) * 13 + (2,)  # of each head; No Finding is only blank or positive
HEAD_WIDTH = 64  # of attention, in BERTs of every size


class Network(torch.nn.Module):
    def __init__(self, checkpoint: Path, tokenizer: Path) -> None:
        super().__init__()
        try:
            saved = torch.load(checkpoint, map_location="cpu", weights_only=True)
        except Exception as error:  # a damaged file raises nearly anything
            raise InputError(
                f"{checkpoint}: not a whole PyTorch file of plain tensors ({type(error).__name__})"
            ) from error
        try:
            self._build(
                {k.removeprefix("module."): v for k, v in saved["model_state_dict"].items()}
            )
        except (AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
            cause = " ".join(f"{type(error).__name__}: {error}".split())[:200]
            raise InputError(f"{checkpoint}: not a CheXbert checkpoint ({cause})") from error
        self.tokenizer = Tokenizer.from_file(str(tokenizer))
        self.tokenizer.enable_truncation(MAX_TOKENS)  # which keeps the closing [SEP]
        self.tokenizer.enable_padding()
        if self.tokenizer.get_vocab_size() != self.bert.config.vocab_size:
            raise InputError(f"{checkpoint}: not a CheXbert checkpoint, as its vocabulary differs")
        self.eval().to("cuda" if torch.cuda.is_available() else "cpu")

    def _build(self, tensors: Mapping[str, torch.Tensor]) -> None:
        words, width = tensors["bert.embeddings.word_embeddings.weight"].shape
        config = BertConfig(
            vocab_size=words,
            hidden_size=width,
            num_attention_heads=width // HEAD_WIDTH,
            num_hidden_layers=sum(name.endswith("self.query.weight") for name in tensors),
            intermediate_size=len(tensors["bert.encoder.layer.0.intermediate.dense.bias"]),
        )
        self.bert = BertModel(config, add_pooling_layer=False)
        self.linear_heads = torch.nn.ModuleList(torch.nn.Linear(width, n) for n in CLASSES)
        self.load_state_dict({name: tensors[name] for name in self.state_dict()})

    @torch.inference_mode()
    def classify(self, texts: Sequence[str]) -> list[list[int]]:
        """Returns, for each text, the likeliest class of each head."""
        batch = self.tokenizer.encode_batch(list(texts))
        ids = torch.tensor([text.ids for text in batch], device=self.bert.device)
        mask = torch.tensor([text.attention_mask for text in batch], device=self.bert.device)
        first = self.bert(ids, attention_mask=mask).last_hidden_state[:, 0]
        return torch.stack([head(first).argmax(1) for head in self.linear_heads], 1).tolist()
