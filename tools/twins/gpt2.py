"""`cdgpt2` in PyTorch: fused attention in training, and a growing cache in decoding.

As in the product, the image's keys are projected once, and its beams share them.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from cxr_jax.decoding.search import NEVER
from cxr_jax.models.decoders.cdgpt2 import EPSILON
from tools.twins.decoder import State, Step, Twin, Weights, cross_entropy, dense, describe

HEAD_WIDTH = 64


def norm(weights: Weights, name: str, x: Tensor) -> Tensor:
    scale, bias = (weights[f"{name}/{part}"].to(x.dtype) for part in ("scale", "bias"))
    return F.layer_norm(x, x.shape[-1:], scale, bias, EPSILON)


def heads(x: Tensor) -> Tensor:
    return x.unflatten(-1, (-1, HEAD_WIDTH)).transpose(1, 2)


def from_left(weights: Weights, name: str, x: Tensor) -> Tensor:
    """`dense` with the kernel on the left, which is quicker for the few rows of a search."""
    kernel, bias = weights[f"{name}/turned"], weights[f"{name}/bias"][:, None]
    return torch.addmm(bias, kernel, x.flatten(0, 1).T).T.contiguous().unflatten(0, x.shape[:2])


def project(block: Weights, x: Tensor, dense=dense) -> tuple[Tensor, Tensor]:
    normal = norm(block, "attention_norm", x)
    return dense(block, "attention/query", normal), dense(block, "attention/key_value", normal)


def study_source(block: Weights, regions: Tensor, tags: Tensor) -> Tensor:
    return torch.cat([dense(block, "regions", regions), dense(block, "tags", tags)], 1)


def finish(block: Weights, x: Tensor, read: Tensor, dropout: float, dense=dense) -> Tensor:
    x = x + F.dropout(dense(block, "attention/out", read), dropout)
    hidden = dense(block, "feed_forward/up", norm(block, "feed_forward_norm", x))
    hidden = F.gelu(hidden, approximate="tanh")
    return x + F.dropout(dense(block, "feed_forward/down", hidden), dropout)


def read_text(block: Weights, x, regions, tags, visible, dropout: float) -> Tensor:
    queries, own = project(block, x)
    keys, values = heads(torch.cat([study_source(block, regions, tags), own], 1)).chunk(2, 1)
    read = F.scaled_dot_product_attention(heads(queries), keys, values, visible[:, None])
    return finish(block, x, read.transpose(1, 2).flatten(2), dropout)


def read_word(block: Weights, x, keys, values, mask, cache, dense) -> tuple[Tensor, Tensor]:
    """`x` is [batch, beams, width], and the cache [batch, beams, 2 x heads, time, dim]."""
    queries, own = project(block, x, dense)
    queries = heads(queries * HEAD_WIDTH**-0.5)
    cache = torch.cat([cache, own.unflatten(-1, (-1, 1, HEAD_WIDTH))], 3)
    own_keys, own_values = cache.transpose(1, 2).chunk(2, 1)
    scores = [
        (queries @ keys.mT).masked_fill(~mask[:, None, None], NEVER),
        (queries[..., None, :] * own_keys).sum(-1),
    ]
    shares = torch.cat(scores, -1).softmax(-1)
    shares, own_shares = shares[..., : mask.shape[1]], shares[..., mask.shape[1] :]
    read = shares @ values + (own_shares[..., None] * own_values).sum(-2)
    return finish(block, x, read.transpose(1, 2).flatten(2), 0.0, dense), cache


def readout(weights: Weights, x: Tensor) -> Tensor:
    return norm(weights, "gpt2/norm", x.float()) @ weights["gpt2/words/embedding"].float().T


class ConditionedGPT2(Twin):
    def __init__(self, *arguments) -> None:
        super().__init__(*arguments)
        # One compiled block serves every layer.
        self.read_text = self.form.compile(read_text)
        self.read_word = self.form.compile(read_word, dynamic=None)
        self.turned = {
            name.replace("/kernel", "/turned"): x.T.contiguous()
            for name, x in self.cast().items()
            if name.endswith("/kernel")
        }

    def encode(self, weights: Weights, grid: Tensor, views: Tensor):
        regions, mask, vector = describe(self.constants, grid, views, self.form.dtype)
        logits = dense(weights, "tags/classifier", vector)
        tags = logits.detach().sigmoid()[..., None] * weights["tags/embedding"]
        return regions, tags, F.pad(mask, (0, tags.shape[1]), value=True), logits

    def loss(self, weights: Weights, dropout: float, grid, views, inputs, targets) -> Tensor:
        regions, tags, mask, tag_logits = self.encode(weights, grid, views)
        batch, length = inputs.shape
        earlier = mask.new_ones(length, length).tril().expand(batch, -1, -1)
        visible = torch.cat([mask[:, None].expand(-1, length, -1), earlier], -1)
        x = F.embedding(inputs, weights["gpt2/words/embedding"])
        x = F.dropout(x + weights["gpt2/positions/embedding"][:length], dropout)
        for block in blocks(weights):
            x = self.read_text(block, x, regions, tags, visible, dropout)
        tag_loss = F.softplus(tag_logits.float()).mean(1).sum()  # the race has no true findings
        return cross_entropy(readout(weights, x), targets) / self.mean_length + tag_loss

    def start(self, weights: Weights, grid, views, beams: int) -> tuple[Step, State]:
        regions, tags, mask, _ = self.encode(weights, grid, views)
        # With one thread, PyTorch's own form is the quicker.
        product = from_left if self.form.threads > 1 else dense
        layers = blocks(weights | self.turned)
        sources = [
            [x.contiguous() for x in heads(study_source(block, regions, tags)).chunk(2, 1)]
            for block in layers
        ]

        def step(caches: State, last: Tensor, t: int) -> tuple[State, Tensor]:
            x = F.embedding(last, weights["gpt2/words/embedding"])
            x = x + weights["gpt2/positions/embedding"][t]
            for n, block in enumerate(layers):
                x, caches[n] = self.read_word(block, x, *sources[n], mask, caches[n], product)
            return caches, readout(weights, x)

        empty = regions.new_zeros(len(grid), beams, 2 * sources[0][0].shape[1], 0, HEAD_WIDTH)
        return step, [empty] * len(layers)


def blocks(weights: Weights) -> list[Weights]:
    """Each layer's weights, under names that all layers share."""
    depth = sum(name.endswith("attention_norm/scale") for name in weights)
    return [
        {
            short + name.removeprefix(long): x
            for long, short in (
                (f"gpt2/block{n}/", ""),
                (f"from_regions_{n}/", "regions/"),
                (f"from_tags_{n}/", "tags/"),
            )
            for name, x in weights.items()
            if name.startswith(long)
        }
        for n in range(depth)
    ]
