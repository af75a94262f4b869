"""Computes each study's BLEU counts, ROUGE-L and CIDEr-D for a whole test set at once.

The n-grams of all texts are counted in sparse matrices, which is many times faster than by pairs.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from jaxtyping import Float
from scipy import sparse

from cxr_jax.evaluation.text_scores import (
    CIDER_SIGMA,
    ORDERS,
    Ngram,
    Tokens,
    closest_length,
    rouge_l,
)


def wording_counts(
    systems: Sequence[Sequence[Tokens]],
    references: Sequence[Sequence[Tokens]],
    nltk: bool,
    rarity: Callable[[Ngram], float] | None = None,
) -> list[dict[str, Float[np.ndarray, "studies ..."]]]:
    """Returns the counts of each system's candidates. A study has one reference or several.

    CIDEr weighs an n-gram by its `rarity` or, by default, by how few of these studies have it.
    """
    texts: dict[tuple, int] = {}  # each distinct text's row in the matrices

    def rows_of(some: Sequence[Tokens]) -> np.ndarray:
        return np.array([texts.setdefault(tuple(text), len(texts)) for text in some], int)

    theirs, ours = rows_of(list(itertools.chain(*references))), list(map(rows_of, systems))
    sizes = np.array(list(map(len, references)))
    study_of = np.repeat(np.arange(len(references)), sizes)  # each reference's
    matches = np.zeros((len(systems), len(references), ORDERS))
    cosines = np.zeros((len(systems), len(theirs)))
    for order, (counts, ngrams) in enumerate(_ngram_counts(list(texts))):
        true = counts[theirs]
        creditable = _most_by_study(true, sizes)
        studies_with = np.bincount(creditable.indices, minlength=counts.shape[1])
        weights = math.log(len(references)) - np.log(np.maximum(studies_with, 1))
        if rarity and counts.nnz:
            weights = np.array([*map(rarity, ngrams)])
        squared_rarity = weights**2
        norms = np.sqrt(counts.power(2) @ squared_rarity)
        for system, rows in enumerate(ours):
            matches[system, :, order] = counts[rows].minimum(creditable).sum(1)
            overlap = (counts[rows[study_of]].minimum(true) * true) @ squared_rarity
            cosines[system] += overlap / np.where(overlap, norms[rows[study_of]] * norms[theirs], 1)

    studies = zip(references, *systems, strict=True)
    rouges = np.array([[rouge_l(text, study) for text in written] for study, *written in studies])
    lengths, tallies = np.array(list(map(len, texts))), []
    for system, (rows, candidates) in enumerate(zip(ours, systems, strict=True)):
        length, gaps = lengths[rows], lengths[rows[study_of]] - lengths[theirs]
        totals = np.maximum(length[:, None] - np.arange(ORDERS), int(nltk))
        pairs = zip(candidates, references, strict=True)
        closest = [closest_length(len(candidate), map(len, study)) for candidate, study in pairs]
        similarity = cosines[system] * np.exp(-(gaps**2) / (2 * CIDER_SIGMA**2))
        tallies.append(
            {
                "bleu": np.column_stack([matches[system], totals, length, closest]),
                "rouge_l": rouges[:, system],
                "cider": 10 * np.bincount(study_of, similarity) / ORDERS / sizes,
            }
        )
    return tallies


def _ngram_counts(texts: Sequence[Tokens]) -> Iterator[tuple[sparse.csr_array, Iterator[Ngram]]]:
    """Yields, for each order, how often each text has each n-gram, and those n-grams."""
    tokens = list(itertools.chain(*texts))
    ids = {word: index for index, word in enumerate(dict.fromkeys(tokens))}
    words = np.fromiter(map(ids.__getitem__, tokens), np.int64, len(tokens))
    text_of = np.repeat(np.arange(len(texts)), list(map(len, texts)))
    ends = np.cumsum(list(map(len, texts)))[text_of]
    starts, ngrams = np.arange(len(words)), np.zeros(len(words), np.int64)
    for order in range(ORDERS):
        # An n-gram is numbered by the shorter one that it begins with, and its last word.
        fits = starts + order < ends[starts]
        starts = starts[fits]
        keys = ngrams[fits] * len(ids) + words[starts + order]
        _, first, ngrams = np.unique(keys, return_index=True, return_inverse=True)
        shape = len(texts), max(len(first), 1)
        counts = sparse.csr_array((np.ones(len(starts)), (text_of[starts], ngrams)), shape)
        yield counts, (tuple(tokens[start : start + order + 1]) for start in starts[first])


def _most_by_study(counts: sparse.csr_array, sizes: np.ndarray) -> sparse.csr_array:
    """Returns each n-gram's count in the reference of a study that has it most."""
    first = np.cumsum(sizes) - sizes
    most = counts[first]
    for index in range(1, sizes.max()):
        most = most.maximum(counts[first + np.minimum(index, sizes - 1)])
    return most
