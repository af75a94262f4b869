"""What the decoders' twins share: the product's weights, its training step, and its beam search."""

import functools
from collections.abc import Callable

import numpy as np
import torch
from flax.traverse_util import flatten_dict
from torch import Tensor
from torch.nn import functional as F

from cxr_jax.decoding.search import NEVER
from cxr_jax.text.vocabulary import BOS, EOS, PAD, UNK
from tools.twins.form import Form

Weights = dict[str, Tensor]
State = list[Tensor]  # each is [batch, beams, ...]
Step = Callable[[State, Tensor, int], tuple[State, Tensor]]


def dense(weights: Weights, name: str, x: Tensor) -> Tensor:
    return F.linear(x, weights[f"{name}/kernel"].T, weights[f"{name}/bias"])


def describe(constants: Weights, grid: Tensor, views: Tensor, dtype: torch.dtype):
    """The standardised regions, their mask, and the image vector."""
    grid = (grid.float() + 1e-4).sqrt().flatten(2, 3)
    vector = (grid.mean(2) * views[..., None]).sum(1) / views.sum(1, keepdim=True)
    regions, vector = (
        ((x - constants[f"{name}/mean"]) * constants[f"{name}/scale"]).to(dtype)
        for name, x in (("regions", grid.flatten(1, 2)), ("vector", vector))
    )
    return regions, views[..., None].expand(grid.shape[:3]).flatten(1), vector


def shift(targets: Tensor) -> Tensor:
    return F.pad(targets[:, :-1], (1, 0), value=BOS)


def cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    logits, targets = logits.flatten(0, 1).float(), targets.flatten()
    return F.cross_entropy(logits, targets, ignore_index=PAD, reduction="sum")


def select(logits, banned, t, tokens, log_prob, best_tokens, best_score):
    """Chooses the next beams, and keeps the best text that has ended."""
    logits, beams = logits.float(), log_prob.shape[1]
    best, words = logits.masked_fill(banned, NEVER).topk(beams)
    log_prob, index = (best + (log_prob - logits.logsumexp(-1))[..., None]).flatten(1).topk(beams)
    parent, last = index // beams, words.flatten(1).gather(1, index)
    rows, times = (torch.arange(n, device=t.device) for n in tokens.shape[::2])
    tokens = torch.where(times == t, last[..., None], tokens[rows[:, None], parent])
    ended = (last == EOS) | (t + 1 == len(times))
    score, which = (log_prob / (t + 1)).masked_fill(~ended, NEVER).max(1)
    best_tokens = torch.where((score > best_score)[:, None], tokens[rows, which], best_tokens)
    kept = tokens, log_prob.masked_fill(ended, NEVER), best_tokens, score.maximum(best_score)
    return (parent + beams * rows[:, None]).flatten(), last, kept


class Twin:
    """As in the product, parameters are kept in float32 and cast for use."""

    def __init__(self, variables: dict, form: Form, mean_length: float) -> None:
        def tensors(tree: dict, trained: bool) -> Weights:
            return {
                name: torch.tensor(np.asarray(x), device=form.device, requires_grad=trained)
                for name, x in flatten_dict(tree, sep="/").items()
            }

        self.form, self.mean_length = form, mean_length
        self.params = tensors(variables["params"]["decoder"], True)
        self.constants = tensors(variables["constants"], False)
        self.optimizer = torch.optim.Adam(
            self.params.values(), 1e-3, fused=True, capturable=form.device == "cuda"
        )
        self.select = form.compile(select)

    def loss(self, weights: Weights, dropout: float, grid, views, inputs, targets) -> Tensor:
        """The sum over the reports."""
        raise NotImplementedError

    def start(self, weights: Weights, grid, views, beams: int) -> tuple[Step, State]:
        raise NotImplementedError

    def cast(self) -> Weights:
        return {name: x.detach().to(self.form.dtype) for name, x in self.params.items()}

    def loss_per_word(self, grid: Tensor, views: Tensor, targets: Tensor) -> float:
        targets = targets.long()
        loss = self.loss(self.cast(), 0.0, grid, views, shift(targets), targets)
        return loss.item() / (targets != PAD).sum().item()

    def gradients(self, grid: Tensor, views: Tensor, targets: Tensor, dropout: float) -> Weights:
        weights = {name: x.requires_grad_() for name, x in self.cast().items()}

        def gradients(*batch: Tensor) -> tuple[Tensor, ...]:
            loss = self.loss(weights, dropout, *batch) / len(targets)
            return torch.autograd.grad(loss, list(weights.values()))

        shares = zip(*self.form.each(gradients, grid, views, shift(targets), targets), strict=True)
        return {
            name: functools.reduce(Tensor.add_, rest, first.float().contiguous())
            for name, (first, *rest) in zip(weights, shares, strict=True)
        }

    def update(self, gradients: Weights, clip_norm: float) -> None:
        for name, param in self.params.items():
            param.grad = gradients[name]
        torch.nn.utils.clip_grad_norm_(self.params.values(), clip_norm, foreach=True)
        self.optimizer.step()

    def beam_search(self, grid, views, words: int, beams: int, max_length: int) -> Tensor:
        search = functools.partial(self._search, self.cast(), words, beams, max_length)
        return torch.cat(self.form.each(search, grid, views))

    @torch.no_grad()
    def _search(self, weights, words: int, beams: int, max_length: int, grid, views) -> Tensor:
        step, state = self.start(weights, grid, views, beams)
        with torch.device(grid.device):
            ids, times = torch.arange(words), torch.arange(max_length)
            last = torch.full((len(grid), beams), BOS)
            tokens = torch.full((*last.shape, max_length), PAD)
            log_prob = torch.zeros(last.shape) + NEVER * (torch.arange(beams) > 0)
            kept = tokens, log_prob, tokens[:, 0].clone(), torch.full((len(grid),), NEVER)
        banned = (ids == PAD) | (ids == BOS) | (ids == UNK)
        for t in range(max_length):
            state, logits = step(state, last, t)
            now_banned = banned if t else banned | (ids == EOS)
            parents, last, kept = self.select(logits, now_banned, times[t], *kept)
            state = [x.flatten(0, 1).index_select(0, parents).view_as(x) for x in state]
            # A CUDA graph cannot end early.
            if not grid.is_cuda and not (kept[1].amax(1) / max_length > kept[3]).any():
                break
        return kept[2]
