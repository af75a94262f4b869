"""Minimum-Bayes-risk decoding: one report from many that the decoder sampled for a study.

It starts from the sample with the best expected score, then swaps in sentences of the other
samples for as long as that raises it. Every sentence is one that the decoder wrote for the study.
"""

import functools
import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from cxr_jax.decoding.utility import Agreement, Text
from cxr_jax.findings.consistency import clash
from cxr_jax.findings.labeler import asserted

Sentence = tuple[str, ...]
Draft = tuple[Sentence, ...]

STOCK = 24  # the likeliest sentences, which are tried in the report
STOCK_PER_FINDING = 4
MOST_EDITS = 8
# Words that were removed from the training reports, and comparisons with images never seen.
_UNFIT = re.compile(
    r"xxx|___|\b(?:stable|unchanged|prior|previous\w*|again|interval|compar\w+|redemonstrat\w+"
    r"|persist\w+|remains?|change from|since)\b"
)


class Consensus:
    def __init__(self, samples: Sequence[Text], names: Sequence[str], max_length: int) -> None:
        self.names, self.max_length = tuple(names), max_length
        agreement = Agreement(samples)
        self.agreement = functools.cache(lambda draft: _text_score(agreement, draft))
        drafts = [_sentences(sample) for sample in samples]
        # A sentence's usual place in the samples decides where it goes.
        places = defaultdict(list)
        for draft in drafts:
            for index, sentence in enumerate(draft):
                places[sentence].append((index + 0.5) / len(draft))
        self.place = {sentence: sum(at) / len(at) for sentence, at in places.items()}
        fit = {sentence for sentence in places if not _UNFIT.search(" ".join(sentence))}
        tidy = (self._tidy([s for s in draft if s in fit]) for draft in drafts)
        self.starts = list(dict.fromkeys(filter(None, tidy))) or [
            self._tidy(_without_marks(drafts[0]))
        ]
        self.found = {s: asserted(" ".join(s), self.names) for s in [*places, *self.starts[0]]}

        def typical(sentence: Sentence) -> tuple[int, float]:
            return -len(places[sentence]), -agreement.precision(sentence)

        ranked = sorted((s for s in places if s in fit and s[-1] == "."), key=typical)
        about = ([s for s in ranked if name in self.found[s]][:STOCK_PER_FINDING] for name in names)
        self.stock = ranked[:STOCK]
        self.about = dict(zip(names, about, strict=True))

    def choose(self, gains: Mapping[str, float], edit: bool = True) -> list[str]:
        """The report with the best expected text score plus the `gains` of what it asserts."""

        def utility(draft: Draft) -> float:
            found = frozenset().union(*(self.found[sentence] for sentence in draft))
            return self.agreement(draft) + sum(gains.get(name, 0) for name in sorted(found))

        wanted = [s for name, gain in gains.items() if gain > 0 for s in self.about[name]]
        best = max(self.starts, key=utility)
        for _ in range(MOST_EDITS * edit):
            better = max([best, *self._edits(best, [*self.stock, *wanted])], key=utility)
            if better == best:
                break
            best = better
        return list(itertools.chain(*best))

    def _edits(self, draft: Draft, stock: Sequence[Sentence]) -> Iterator[Draft]:
        """The draft less one sentence, or with one more in place of those that it clashes with."""
        if len(draft) > 1:
            yield from (draft[:i] + draft[i + 1 :] for i in range(len(draft)))
        for new in stock:
            kept = [old for old in draft if not _clash(old, new)]
            at = sum(self.place.get(old, 0) <= self.place[new] for old in kept)
            if new not in draft and sum(map(len, kept)) + len(new) <= self.max_length:
                yield (*kept[:at], new, *kept[at:])

    @staticmethod
    def _tidy(sentences: Sequence[Sentence]) -> Draft:
        kept: list[Sentence] = []
        for sentence in sentences:
            if not any(_clash(old, sentence) for old in kept):
                kept.append(sentence)
        return tuple(kept)


def _text_score(agreement: Agreement, draft: Draft) -> float:
    text = list(itertools.chain(*draft))
    return agreement.bleu(text) + ROUGE[0] * agreement.rouge_l(text) if text else 0.0


ROUGE = [1.0]


def _sentences(text: Text) -> list[Sentence]:
    """Each ends in its full stop. A text that has none is one sentence, else a loose end is cut."""
    ends = [index + 1 for index, token in enumerate(text) if token == "."] or [len(text)]
    return [tuple(text[start:end]) for start, end in itertools.pairwise([0, *ends])]


def _without_marks(sentences: Sequence[Sentence]) -> list[Sentence]:
    """The last resort, when no sample has a fit sentence."""
    return [tuple(w for w in sentence if not re.search("xxx|___", w)) for sentence in sentences]


@functools.lru_cache(2**16)
def _clash(a: Sentence, b: Sentence) -> bool:
    return clash(" ".join(a), " ".join(b))
