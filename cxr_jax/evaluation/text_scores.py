"""Computes BLEU, ROUGE-L and CIDEr-D on tokens, as pycocoevalcap does (BLEU also as NLTK)."""

import functools
import itertools
import math
import operator
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence

import numpy as np
from jaxtyping import Float

Tokens = Sequence[Hashable]  # words or their ids
Ngram = tuple[Hashable, ...]
_Vector = tuple[Counter[Ngram], float]  # one order's counts, and the norm of their TF-IDF weights

ORDERS = 4
ROUGE_BETA = 1.2
CIDER_SIGMA = 6.0
_EVEN_WEIGHTS = np.tri(ORDERS) / np.arange(1, ORDERS + 1)[:, None]  # a row for each BLEU-n
_PAPER_WEIGHTS = _EVEN_WEIGHTS.round(2)  # the paper's BLEU-3 takes .33 for a third


def windows(tokens: Tokens, order: int) -> Iterator[Ngram]:
    """Yields each run of so many tokens."""
    return zip(*[tokens[start:] for start in range(order)], strict=False)


def ngrams(tokens: Tokens) -> Counter[Ngram]:
    """Counts a text's n-grams of every order."""
    return Counter(itertools.chain(*[windows(tokens, order + 1) for order in range(ORDERS)]))


def creditable(references: Sequence[Tokens]) -> Counter[Ngram]:
    """Returns how often BLEU credits each n-gram: its count in the reference that has it most."""
    counts = ngrams(references[0])
    for reference in references[1:]:
        counts |= ngrams(reference)
    return counts


def closest_length(length: int, reference_lengths: Iterable[int]) -> int:
    return min(reference_lengths, key=lambda other: (abs(other - length), other))


def ngram_totals(length: int, nltk: bool) -> list[int]:
    """Counts a text's n-grams of each order. NLTK counts one even if the text is too short."""
    return [max(length - order, int(nltk)) for order in range(ORDERS)]


def bleu_counts(candidate: Tokens, references: Sequence[Tokens], nltk: bool = False) -> list[int]:
    """Returns one study's part of corpus BLEU: matches and totals by order, then two lengths."""
    matches = [0] * ORDERS
    for ngram, count in (ngrams(candidate) & creditable(references)).items():
        matches[len(ngram) - 1] += count
    length = len(candidate)
    closest = closest_length(length, map(len, references))
    return [*matches, *ngram_totals(length, nltk), length, closest]


def bleu(counts: Float[np.ndarray, "... 10"], nltk: bool = False) -> Float[np.ndarray, "... 4"]:
    """Returns BLEU-1 to 4, from `bleu_counts` summed over studies."""
    matches, totals, length, closest = np.split(counts, [ORDERS, -2, -1], axis=-1)
    weights = _PAPER_WEIGHTS if nltk else _EVEN_WEIGHTS
    tiny = 1e-9
    log_precisions = np.log(np.maximum(matches, tiny) / np.maximum(totals, tiny))
    log_brevity = np.minimum(0, 1 - closest / np.maximum(length, tiny))
    return np.where(matches > tiny, np.exp(log_precisions @ weights.T + log_brevity), 0.0)


def rouge_l(candidate: Tokens, references: Sequence[Tokens]) -> float:
    """Returns ROUGE-L, from the best precision and the best recall over the references."""
    common = [_common_subsequence(reference, candidate) for reference in references]
    if not any(common):
        return 0.0
    precision = max(common) / len(candidate)
    recall = max(n / len(other) for n, other in zip(common, references, strict=True) if n)
    return (1 + ROUGE_BETA**2) * precision * recall / (recall + ROUGE_BETA**2 * precision)


def _common_subsequence(a: Tokens, b: Tokens) -> int:
    """Returns the length of the longest. A row of the usual table is one integer (Hyyrö, 2004)."""
    row = full = (1 << len(a)) - 1
    for places in filter(None, map(_places(tuple(a)).get, b)):
        matched = row & places
        row = (row + matched) | (row - matched)
    return len(a) - (row & full).bit_count()


@functools.lru_cache(256)  # a reference is usually wanted for several candidates in a row
def _places(tokens: Ngram) -> dict[Hashable, int]:
    """Returns, for each token, a bit at each place where it stands."""
    places: dict[Hashable, int] = {}
    for index, token in enumerate(tokens):
        places[token] = places.get(token, 0) | 1 << index
    return places


class Cider:
    """Scores CIDEr-D. An n-gram weighs more the fewer studies have it in their `references`."""

    def __init__(self, references: Sequence[Sequence[Tokens]]) -> None:
        studies_with: Counter[Ngram] = Counter()
        for study in references:
            studies_with.update(creditable(study).keys())
        self._rarest = math.log(len(references))
        # An n-gram seen once weighs as much as one never seen, so most need no entry.
        self._rarity = {g: self._rarest - math.log(n) for g, n in studies_with.items() if n > 1}
        # A study's reference is usually wanted for several candidates in a row.
        self._vectors = functools.lru_cache(256)(self._count_and_norm)

    def score(self, candidate: Tokens, references: Sequence[Tokens]) -> float:
        ours = self._vectors(tuple(candidate))
        total = 0.0
        for reference in references:
            cosines = sum(map(self._clipped_cosine, ours, self._vectors(tuple(reference))))
            gap = len(candidate) - len(reference)
            total += cosines * math.exp(-(gap**2) / (2 * CIDER_SIGMA**2))
        return 10 * total / ORDERS / len(references)

    def _count_and_norm(self, tokens: Tokens) -> list[_Vector]:
        vectors = []
        for order in range(1, ORDERS + 1):
            counts = Counter(windows(tokens, order))
            rarities = map(self._rarity.get, counts, itertools.repeat(self._rarest))
            vectors.append((counts, math.hypot(*map(operator.mul, counts.values(), rarities))))
        return vectors

    def _clipped_cosine(self, candidate: _Vector, reference: _Vector) -> float:
        (ours, our_norm), (theirs, their_norm) = candidate, reference
        overlap = sum(
            min(count, theirs[ngram]) * theirs[ngram] * self._rarity.get(ngram, self._rarest) ** 2
            for ngram, count in ours.items()
            if ngram in theirs
        )
        return overlap / (our_norm * their_norm) if overlap else 0.0
