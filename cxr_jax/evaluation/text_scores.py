"""Defines the parts of BLEU, ROUGE-L and CIDEr-D, as pycocoevalcap does (BLEU also as NLTK)."""

import functools
import itertools
import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence

import numpy as np
from jaxtyping import Float

Tokens = Sequence[Hashable]  # words or their ids
Ngram = tuple[Hashable, ...]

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


def bleu(counts: Float[np.ndarray, "... 10"], nltk: bool = False) -> Float[np.ndarray, "... 4"]:
    """Returns BLEU-1 to 4, from the matches and totals by order, and the two lengths."""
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


def ngram_rarity(references: Sequence[Sequence[Tokens]]) -> Callable[[Ngram], float]:
    """Returns CIDEr's weight of an n-gram, which is higher the fewer of these studies have it."""
    studies_with = Counter(ngram for study in references for ngram in creditable(study))
    rarest = math.log(len(references))
    # An n-gram seen once weighs as much as one never seen, so most need no entry.
    known = {ngram: rarest - math.log(n) for ngram, n in studies_with.items() if n > 1}
    return lambda ngram: known.get(ngram, rarest)
