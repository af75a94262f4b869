"""The paper's decoder in PyTorch, with every saving of the product's that carries over.

Embedding and readout are outside the loop, and keys are projected once. The backward loop is
written out, so that weight gradients are one product each. On a CPU, tanh is one division. In
decoding, a table holds each word's gates, and beams share one copy of the image features.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from cxr_jax.decoding.search import NEVER
from cxr_jax.models.attention import EXPONENT_LIMIT
from tools.twins.decoder import State, Step, Twin, Weights, cross_entropy, dense, describe


def prepare(x: Tensor) -> Tensor:
    """A key or a query, as `squash` takes it."""
    return x if x.is_cuda else (2 * x.float().clamp(-EXPONENT_LIMIT, EXPONENT_LIMIT)).exp()


def squash(keys: Tensor, queries: Tensor) -> Tensor:
    """tanh(key + query): [batch, queries, regions, width]."""
    keys, queries = keys[:, None], queries[:, :, None]
    return torch.tanh(keys + queries) if keys.is_cuda else 1 - 2 / (1 + keys * queries)


def lstm(gates: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
    write, forget, candidate, show = gates.float().chunk(4, -1)
    cell = torch.sigmoid(forget + 1) * cell + torch.sigmoid(write) * torch.tanh(candidate)
    return cell, (torch.sigmoid(show) * torch.tanh(cell)).to(gates.dtype)


def advance(to_query, v, recurrent, keys, values, mask, gates, cell, output):
    """One word. The state is [batch, beams, width], with one beam in training."""
    query = prepare(output @ to_query)
    scores = (squash(keys, query) * v).sum(-1, dtype=torch.float32)
    attention = scores.masked_fill(~mask[:, None], NEVER).softmax(-1).to(values.dtype)
    joined = torch.cat([attention @ values, output], -1)
    gates = gates + joined @ recurrent
    return *lstm(gates, cell), (query, attention, joined, gates, cell)


def retreat(to_query, v, recurrent, keys, values, saved, d_cell, d_output, d_readout):
    """`advance`, backwards."""
    query, attention, _, gates, cell = saved
    write, forget, candidate, show = gates.float().chunk(4, -1)
    write, forget, show = write.sigmoid(), (forget + 1).sigmoid(), show.sigmoid()
    candidate, d_output = candidate.tanh(), d_output + d_readout
    shown = (forget * cell + write * candidate).tanh()
    d_cell = d_cell + d_output * show * (1 - shown**2)
    d_gates = [
        d_cell * candidate * write * (1 - write),
        d_cell * cell * forget * (1 - forget),
        d_cell * write * (1 - candidate**2),
        d_output * shown * show * (1 - show),
    ]
    d_gates = torch.cat(d_gates, -1).to(gates.dtype)
    d_context, d_output = (d_gates @ recurrent.T).split([values.shape[-1], cell.shape[-1]], -1)
    d_attention = (d_context @ values.mT).float()
    d_scores = attention * (d_attention - (attention * d_attention).sum(-1, keepdim=True))
    d_query = ((d_scores[..., None] * (1 - squash(keys, query) ** 2)).sum(2) * v).to(gates.dtype)
    return d_cell * forget, d_output + d_query @ to_query.T, (d_query, d_scores, d_context, d_gates)


def score_gradients(keys, v, queries, d_scores):
    squashed, d_scores = squash(keys, queries), d_scores[..., None]
    return (d_scores * (1 - squashed**2)).sum(1) * v, (d_scores * squashed).sum(1).sum((0, 1))


class Recurrence(torch.autograd.Function):
    @staticmethod
    def forward(context, twin, to_query, v, recurrent, keys, values, mask, gates, cell, output):
        fixed = [x.detach() for x in (to_query, v, recurrent, prepare(keys), values)]
        cell, output, outputs, saved = cell.detach(), output.detach(), [], []
        for step in gates.detach()[:, :, None]:
            cell, output, kept = twin.advance(*fixed, mask, step, cell, output)
            outputs.append(output)
            saved.append(kept)
        context.kept = twin, fixed, saved
        return torch.cat(outputs, 1)

    @staticmethod
    def backward(context, d_outputs):
        twin, fixed, saved = context.kept
        d_readouts, found = d_outputs.transpose(0, 1).contiguous()[:, :, None], []
        d_cell, d_output = torch.zeros_like(saved[0][-1]), torch.zeros_like(d_readouts[0])
        for kept, d_readout in zip(saved[::-1], d_readouts.unbind()[::-1], strict=True):
            d_cell, d_output, cotangents = twin.retreat(*fixed, kept, d_cell, d_output, d_readout)
            found.insert(0, (*kept[:3], *cotangents))
        queries, attention, joined, d_queries, d_scores, d_contexts, d_gates = (
            torch.cat(steps, 1) for steps in zip(*found, strict=True)
        )
        to_query, v, _, keys, _ = fixed
        d_keys, d_v = twin.score_gradients(keys, v, queries, d_scores)
        joined = joined.flatten(0, 1).T
        return (
            None, joined[-len(to_query) :] @ d_queries.flatten(0, 1), d_v,
            joined @ d_gates.flatten(0, 1), d_keys, attention.mT @ d_contexts,
            None, d_gates.transpose(0, 1), d_cell, d_output,
        )  # fmt: skip


def prefill(weights: Weights, constants: Weights, grid, views, dropout: float):
    regions, mask, vector = describe(constants, grid, views, weights["v"].dtype)
    values = dense(weights, "value", regions).relu()
    image = dense(weights, "image", F.dropout(vector, dropout)).relu()[:, None]
    state = lstm(dense(weights, "word", image), torch.zeros_like(image).float())
    recurrent = torch.cat([weights["context"], weights["recurrent0"]])
    return recurrent, dense(weights, "key", values), values, mask, state


def word_gates(weights: Weights, inputs: Tensor, dropout: float) -> Tensor:
    words = F.embedding(inputs.T, weights["embed/embedding"])
    return dense(weights, "word", F.dropout(words, dropout))


def word_loss(weights: Weights, outputs: Tensor, targets: Tensor) -> Tensor:
    return cross_entropy(dense(weights, "readout", outputs), targets)


class AttentionLSTM(Twin):
    def __init__(self, *arguments) -> None:
        super().__init__(*arguments)
        # Compiling one step serves every length; the whole loop would be unrolled for each.
        for part in advance, retreat, prefill:
            setattr(self, part.__name__, self.form.compile(part))
        for part in score_gradients, word_gates, word_loss:  # these meet every length
            setattr(self, part.__name__, self.form.compile(part, dynamic=None))

    def loss(self, weights: Weights, dropout: float, grid, views, inputs, targets) -> Tensor:
        *memory, state = self.prefill(weights, self.constants, grid, views, dropout)
        gates = self.word_gates(weights, inputs, dropout)
        outputs = Recurrence.apply(self, weights["query"], weights["v"], *memory, gates, *state)
        return self.word_loss(weights, outputs, targets) / self.mean_length

    def start(self, weights: Weights, grid, views, beams: int) -> tuple[Step, State]:
        recurrent, keys, values, mask, state = self.prefill(weights, self.constants, grid, views, 0)
        fixed = weights["query"], weights["v"], recurrent, prepare(keys), values, mask
        table = dense(weights, "word", weights["embed/embedding"])

        def step(state: State, last: Tensor, t: int) -> tuple[State, Tensor]:
            cell, output, _ = self.advance(*fixed, F.embedding(last, table), *state)
            return [cell, output], dense(weights, "readout", output)

        return step, [x.repeat(1, beams, 1) for x in state]
