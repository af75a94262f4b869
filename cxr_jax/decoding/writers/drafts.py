"""Chooses one report from many that the decoder sampled, by minimum-Bayes-risk decoding.

It starts from the sample with the best expected score, then swaps in sentences of the other
samples for as long as that raises it.
"""

import functools
import itertools
import math
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence

from cxr_jax.decoding.writers.phrases import rank
from cxr_jax.evaluation.text_scores import ORDERS, ROUGE_BETA, ngrams, windows
from cxr_jax.findings.consistency import clash, contradict
from cxr_jax.findings.labeler import asserted
from cxr_jax.findings.names import KNOWN, NO_FINDING
from cxr_jax.findings.terms import chest_part
from cxr_jax.text.headings import HEADINGS, split_headed

Text = Sequence[str]
Sentence = tuple[str, ...]
Draft = tuple[Sentence, ...]
Placed = tuple[Sentence, float]  # with its place in a report, from 0 to 1

STOCK_PER_FINDING = 3
# Samples drawn below temperature 1 run short: 31 tokens against 35 on IU X-Ray's validation set.
LENGTH_ALLOWANCE = 1.1
_IMPRESSION = "<impression>"  # opens each sentence of that section, while drafts have no headings
_SMALL_WORDS = frozenset({"the", "a", "of", "in", "and", "or", "is", "with", ","})
_REMOVED_WORD = re.compile("xxx|___")
# The model sees one study, so it has nothing to compare with.
_COMPARISON = re.compile(
    r"\b(?:stable|unchanged|prior|previous\w*|again|interval|compar\w+|redemonstrat\w+"
    r"|persist\w+|remains?|change from|since)\b"
)
# Nor does it know a side, a zone, a size or a kind of device. It would write the commonest.
_DETAIL = re.compile(
    r"\d|\b(?:left|right|[cm]m|\w+meters?|otherwise"  # the last leans on a sentence that may go
    r"|stern[oa]\w+|cabg|bypass|\w+ectomy|\w*(?:surg|operat)\w+|wires?|sutures?|hardware)"
)
# These are details of a finding, but only narrow or widen a denial, as in "no large effusion".
_EXTENT = re.compile(
    r"\b(?:lobe|lobar|zone|lingula|ap(?:ex|ices|ical)|bas(?:e|al|ilar)|bi(?:bas|apic|lateral)"
    r"|both|upper|mid|lower|retrocardiac|\w*hil(?:ar|um|a)|costophrenic|anterior|posterior"
    r"|small|large\b|tiny|trace|mild|minimal|moderate|marked|severe|slight|borderline)"
)
_NORMAL = re.compile(r"\b(?:no|not|without|free|negative|clear|normal|unremarkable|intact)\b")


class Agreement:
    """Estimates how well a text will score, if the true report is one of the samples.

    It scores against all of them at once, at about the cost of one.
    """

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


class Drafts:
    """Holds one study's candidate reports, and the sentences that may be swapped into them."""

    def __init__(
        self,
        samples: Sequence[Text],
        spare: Mapping[str, Sequence[Placed]],
        max_length: int,
        stock: int,
        headed: bool = False,
    ) -> None:
        """Prepares the candidates. `spare` has, for each finding, plain sentences that assert it.

        The first of those stands in for a sampled sentence that has a detail. The `stock`
        likeliest sentences are tried in the report. If the samples may be `headed`, each sentence
        stays in its section.
        """
        self.headings = _headings(samples) if headed else ()
        self.max_length = max_length - sum(map(len, self.headings))
        drafts = [_sentences(sample) for sample in samples]
        if self.headings:
            drafts = list(map(_by_section, samples))
            samples = [_words(*draft) for draft in drafts]
        agreement = Agreement(samples)
        self.agreement = functools.cache(lambda draft: agreement(_words(*draft)))
        self.found = functools.cache(lambda one: asserted(" ".join(_words(one)), tuple(spare)))

        @functools.cache
        def plainly(sentence: Sentence) -> list[Sentence]:
            if not has_detail(sentence, tuple(spare)):
                return [sentence]
            found = sorted(self.found(sentence), key=rank) if _is_fit(sentence) else []
            mark = (_IMPRESSION,) * (_IMPRESSION in sentence)
            return [(*mark, *plain) for name in found for plain, _ in spare[name][:1]]

        drafts = [[plain for each in draft for plain in plainly(each)] for draft in drafts]
        # A sentence's usual place in the samples decides where it goes.
        places = defaultdict(list)
        for sentence, place in itertools.chain(*map(_placed, drafts)):
            places[sentence].append(place)
        self.place = {s: sum(at) / len(at) + (_IMPRESSION in s) for s, at in places.items()}

        # Sampling garbles a sentence now and then, but seldom twice in the same way.
        repeated = (sentence for sentence, at in places.items() if len(at) > 1)
        trusted = dict.fromkeys(filter(_is_fit, repeated)) or dict.fromkeys(filter(_is_fit, places))
        ranked = sorted(trusted, key=lambda s: (-len(places[s]), -agreement.precision(_words(s))))
        starts = (_tidy([s for s in draft if s in trusted]) for draft in drafts)
        self.starts = list(dict.fromkeys(filter(None, starts))) or [_tidy(_unmarked(drafts[0]))]
        whole = [sentence for sentence in ranked if sentence[-1] == "."]
        self.stock = whole[:stock]
        self.about = {}
        for name, sentences in spare.items():
            about = [sentence for sentence in whole if name in self.found(sentence)]
            self.about[name] = about[:STOCK_PER_FINDING]
            # The samples seldom word a rare finding at all, and hardly ever twice alike.
            for sentence, place in sentences:
                if self.headings:
                    sentence = _by_section(sentence)[0]
                    place += _IMPRESSION in sentence
                self.about[name].append(sentence)
                self.place.setdefault(sentence, place)

    def choose(self, gains: Mapping[str, float], edits: int) -> list[str]:
        """Returns the report with the best expected text score plus its findings' `gains`."""

        def utility(draft: Draft) -> float:
            found = frozenset().union(*map(self.found, draft))
            return self.agreement(draft) + sum(gains[name] for name in sorted(found))

        wanted = [s for name, gain in gains.items() if gain > 0 for s in self.about[name]]
        best = max(self.starts, key=utility)
        for _ in range(edits):
            better = max([best, *self._edits(best, [*self.stock, *wanted])], key=utility)
            if better == best:
                break
            best = better
        if not self.headings:
            return _words(*best)
        sections = itertools.groupby(best, lambda sentence: _IMPRESSION in sentence)
        return [word for last, own in sections for word in _words(self.headings[last], *own)]

    def _edits(self, draft: Draft, stock: Sequence[Sentence]) -> Iterator[Draft]:
        """Yields the draft less one sentence, or with one more in place of any that clash."""
        if len(draft) > 1:
            yield from (draft[:i] + draft[i + 1 :] for i in range(len(draft)))
        for new in stock:
            kept = [old for old in draft if not _clash(old, new)]
            at = sum(self.place.get(old, 0) <= self.place[new] for old in kept)
            if new not in draft and len(_words(*kept, new)) <= self.max_length:
                yield (*kept[:at], new, *kept[at:])


@functools.lru_cache(2**16)
def has_detail(sentence: Sentence, names: tuple[str, ...]) -> bool:
    """Returns whether a sentence has a detail that a classifier of these findings cannot know."""
    text = " ".join(_words(sentence)).lower()
    found = asserted(text, (*names, *KNOWN, "Lung Opacity")) - {NO_FINDING}
    is_device = any(chest_part(name) == "devices" for name in found)
    is_finding = bool(found) or not _NORMAL.search(text)
    return bool(is_device or _DETAIL.search(text) or (is_finding and _EXTENT.search(text)))


def fluent_sentences(texts: Iterable[Text]) -> Iterator[Placed]:
    """Yields the whole sentences that neither stutter, nor compare, nor have a removed word."""
    placed = itertools.chain(*(_placed(_sentences(text)) for text in texts))
    return ((sentence, place) for sentence, place in placed if _is_fluent(sentence))


def _sentences(text: Text) -> list[Sentence]:
    """Splits a text after each full stop. A loose end is cut, unless it is the whole text."""
    ends = [index + 1 for index, token in enumerate(text) if token == "."] or [len(text)]
    return [tuple(text[start:end]) for start, end in itertools.pairwise([0, *ends])]


def _headings(samples: Sequence[Text]) -> tuple[Sentence, ...]:
    """Returns each heading's tokens, or nothing if the decoder did not learn to write them."""
    headed = [sample for sample in samples if len(sample) and sample[0] in HEADINGS]
    colon = (":",) * any(":" in sample[1:2] for sample in headed)
    return tuple((name, *colon) for name in HEADINGS) if 2 * len(headed) > len(samples) else ()


def _by_section(text: Text) -> list[Sentence]:
    """Splits a text into sentences, drops its headings, and marks the impression's sentences."""
    findings, impression = (part.split() for part in split_headed(" ".join(text), bare=True))
    first = _sentences(findings) if findings or not impression else []
    is_whole = "." in impression or (impression and not findings)
    return first + [(_IMPRESSION, *sentence) for sentence in _sentences(impression) if is_whole]


def _words(*sentences: Sentence) -> list[str]:
    return [word for sentence in sentences for word in sentence if word != _IMPRESSION]


def _placed(draft: Sequence[Sentence]) -> Iterator[Placed]:
    return ((sentence, (index + 0.5) / len(draft)) for index, sentence in enumerate(draft))


def _is_fluent(sentence: Sentence) -> bool:
    """Returns whether a fit sentence is free of stutters, such as "low lung volumes are low"."""
    stems = [word[:5] for word in sentence if word not in _SMALL_WORDS]
    return _is_fit(sentence) and sentence[-1] == "." and len(stems) == len(set(stems))


def _is_fit(sentence: Sentence) -> bool:
    text = " ".join(_words(sentence))
    return text != "." and not _REMOVED_WORD.search(text) and not _COMPARISON.search(text)


def _tidy(sentences: Sequence[Sentence]) -> Draft:
    kept: list[Sentence] = []
    for sentence in sentences:
        if not any(_clash(old, sentence) for old in kept):
            kept.append(sentence)
    return tuple(kept)


def _unmarked(sentences: Sequence[Sentence]) -> list[Sentence]:
    """Drops the removed words, as a last resort when no sample has a fit sentence."""
    return [tuple(itertools.filterfalse(_REMOVED_WORD.search, sentence)) for sentence in sentences]


@functools.lru_cache(2**16)
def _clash(a: Sentence, b: Sentence) -> bool:
    """Returns whether a report may have only one of them. An impression may repeat a finding."""
    first, second = " ".join(_words(a)), " ".join(_words(b))
    if (_IMPRESSION in a) == (_IMPRESSION in b):
        return clash(first, second)
    return contradict(first, second) or contradict(second, first)
