"""Estimates how well a text will score, if the true report is one of the model's own samples."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence

from cxr_jax.evaluation.text_scores import ORDERS, ROUGE_BETA, ngrams, windows

Text = Sequence[str]

# Samples drawn below temperature 1 run short: 31 tokens against 35 on IU X-Ray's validation set.
LENGTH_ALLOWANCE = 1.1


class Agreement:
    """Scores a text against all the samples at once, at about the cost of one."""

    def __init__(self, samples: Sequence[Text]) -> None:
        self.count = len(samples)
        self.length = LENGTH_ALLOWANCE * sum(map(len, samples)) / self.count
        self.samples_with: Counter[Hashable] = Counter()
        for sample, order in itertools.product(samples, range(1, ORDERS + 1)):
            self.samples_with.update(_uses(sample, order))
        # All samples lie side by side in one integer, a bit a token, with a gap to stop carries.
        self.places: dict[str, int] = {}
        self.spans: dict[int, int] = defaultdict(int)  # the bits of all samples of each length
        position = 0
        for sample in samples:
            for offset, token in enumerate(sample, position):
                self.places[token] = self.places.get(token, 0) | 1 << offset
            self.spans[len(sample)] |= ((1 << len(sample)) - 1) << position
            position += len(sample) + 1
        self.everywhere = sum(self.spans.values())

    def __call__(self, text: Text) -> float:
        return self.bleu(text) + self.rouge_l(text) if text else 0.0

    def bleu(self, text: Text) -> float:
        """Returns corpus BLEU-4, with the text as the answer to every sample."""
        # The .01 is so that a text with no match of some order can still be ranked.
        matches = (0.01 + self._matches(_uses(text, n + 1)) for n in range(ORDERS))
        precisions = (m / self.count / max(len(text) - n, 1) for n, m in enumerate(matches))
        return math.prod(precisions) ** (1 / ORDERS) * math.exp(min(0, 1 - self.length / len(text)))

    def rouge_l(self, text: Text) -> float:
        """Returns the mean ROUGE-L over the samples."""
        row = self.everywhere
        for token in text:
            matched = row & self.places.get(token, 0)
            row = ((row + matched) | (row - matched)) & self.everywhere
        common, weight = row ^ self.everywhere, ROUGE_BETA**2
        shares = (
            (common & span).bit_count() / (len(text) + weight * n) for n, span in self.spans.items()
        )
        return (1 + weight) * sum(shares) / self.count

    def precision(self, text: Text) -> float:
        """Returns the share of the samples that have each of the text's n-grams, on average."""
        distinct = ngrams(text)
        return self._matches(distinct) / len(distinct) / self.count

    def _matches(self, uses: Iterable[Hashable]) -> int:
        return sum(map(self.samples_with.get, uses, itertools.repeat(0)))


def _uses(text: Text, order: int) -> list[Hashable]:
    """Lists the n-grams. A repeat is numbered, so that only a sample that repeats it matches."""
    counts = Counter(windows(text, order))
    return [*counts, *((ngram, k) for ngram, n in counts.items() if n > 1 for k in range(1, n))]
