"""BLEU, ROUGE-L and CIDEr-D on tokens, equal to pycocoevalcap's (BLEU also to NLTK's)."""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence

import numpy as np
from jaxtyping import Float

Tokens = Sequence[Hashable]  # words or their ids
Ngram = tuple[Hashable, ...]

ORDERS = 4
ROUGE_BETA = 1.2
CIDER_SIGMA = 6.0
_EVEN_WEIGHTS = np.tri(ORDERS) / np.arange(1, ORDERS + 1)[:, None]  # a row for each BLEU-n
_PAPER_WEIGHTS = _EVEN_WEIGHTS.round(2)  # the paper's BLEU-3 takes .33 for a third


def ngrams(tokens: Tokens) -> Counter[Ngram]:
    counts: Counter[Ngram] = Counter()
    for order in range(1, ORDERS + 1):
        counts.update(zip(*(tokens[start:] for start in range(order)), strict=False))
    return counts


def creditable(references: Sequence[Tokens]) -> Counter[Ngram]:
    """How many times BLEU credits each n-gram: its count in the reference that has it most."""
    counts = ngrams(references[0])
    for reference in references[1:]:
        counts |= ngrams(reference)
    return counts


def closest_length(length: int, reference_lengths: Iterable[int]) -> int:
    return min(reference_lengths, key=lambda other: (abs(other - length), other))


def ngram_totals(length: int, nltk: bool) -> list[int]:
    """The n-grams of each order in a text. NLTK counts one even where the text is too short."""
    return [max(length - order, int(nltk)) for order in range(ORDERS)]


def bleu_counts(candidate: Tokens, references: Sequence[Tokens], nltk: bool = False) -> list[int]:
    """One study's part of corpus BLEU: matches and totals by order, then the two lengths."""
    matches = [0] * ORDERS
    for ngram, count in (ngrams(candidate) & creditable(references)).items():
        matches[len(ngram) - 1] += count
    length = len(candidate)
    closest = closest_length(length, map(len, references))
    return [*matches, *ngram_totals(length, nltk), length, closest]


def bleu(counts: Float[np.ndarray, "... 10"], nltk: bool = False) -> Float[np.ndarray, "... 4"]:
    """BLEU-1 to 4, from `bleu_counts` summed over studies."""
    matches, totals, length, closest = np.split(counts, [ORDERS, -2, -1], axis=-1)
    weights = _PAPER_WEIGHTS if nltk else _EVEN_WEIGHTS
    tiny = 1e-9
    log_precisions = np.log(np.maximum(matches, tiny) / np.maximum(totals, tiny))
    log_brevity = np.minimum(0, 1 - closest / np.maximum(length, tiny))
    return np.where(matches > tiny, np.exp(log_precisions @ weights.T + log_brevity), 0.0)


def rouge_l(candidate: Tokens, references: Sequence[Tokens]) -> float:
    common = [_common_subsequence(candidate, reference) for reference in references]
    if not any(common):
        return 0.0
    precision = max(common) / len(candidate)
    recall = max(n / len(other) for n, other in zip(common, references, strict=True) if n)
    return (1 + ROUGE_BETA**2) * precision * recall / (recall + ROUGE_BETA**2 * precision)


def _common_subsequence(a: Tokens, b: Tokens) -> int:
    """The length of the longest. A row of the usual table is one integer (Hyyrö, 2004)."""
    places: dict[Hashable, int] = {}
    for index, token in enumerate(a):
        places[token] = places.get(token, 0) | 1 << index
    row = full = (1 << len(a)) - 1
    for token in b:
        matched = row & places.get(token, 0)
        row = ((row + matched) | (row - matched)) & full
    return len(a) - row.bit_count()


class Cider:
    """CIDEr-D. An n-gram weighs more the fewer studies have it in their `references`."""

    def __init__(self, references: Sequence[Sequence[Tokens]]) -> None:
        studies_with: Counter[Ngram] = Counter()
        for study in references:
            studies_with.update(creditable(study).keys())
        self._rarest = math.log(len(references))
        # An n-gram seen once weighs as much as one never seen, so most need no entry.
        self._rarity = {g: self._rarest - math.log(n) for g, n in studies_with.items() if n > 1}

    def score(self, candidate: Tokens, references: Sequence[Tokens]) -> float:
        weights, norms = self._weigh(candidate)
        total = 0.0
        for reference in references:
            others, other_norms = self._weigh(reference)
            overlaps = [0.0] * ORDERS
            for ngram, weight in weights.items():
                if other := others.get(ngram):
                    overlaps[len(ngram) - 1] += min(weight, other) * other
            parts = zip(overlaps, norms, other_norms, strict=True)
            cosines = sum(overlap / (a * b) for overlap, a, b in parts if overlap)
            gap = len(candidate) - len(reference)
            total += cosines * math.exp(-(gap**2) / (2 * CIDER_SIGMA**2))
        return 10 * total / ORDERS / len(references)

    def _weigh(self, tokens: Tokens) -> tuple[dict[Ngram, float], list[float]]:
        """Each n-gram's TF-IDF weight, and the norm of each order's weights."""
        weights = {g: n * self._rarity.get(g, self._rarest) for g, n in ngrams(tokens).items()}
        squares = [0.0] * ORDERS
        for ngram, weight in weights.items():
            squares[len(ngram) - 1] += weight * weight
        return weights, [math.sqrt(square) for square in squares]
