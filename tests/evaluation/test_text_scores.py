"""Our scores against the standard implementations, on random texts."""

import random

import pytest
from nltk.translate.bleu_score import corpus_bleu
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider as CocoCider
from pycocoevalcap.rouge.rouge import Rouge

from cxr_jax.evaluation.text_scores import bleu, rouge_l
from cxr_jax.evaluation.wording import wording_counts


@pytest.fixture(params=[(1, 10), (1, 90), (3, 12)], ids=str)
def corpus(request):
    """Candidates, an empty one among them, and each one's references."""
    references, longest = request.param
    rng = random.Random(0)

    def text():
        return rng.choices("abcdef", [9, 5, 3, 1, 1, 1], k=rng.randint(1, longest))

    candidates = [[], *(text() for _ in range(39))]
    return candidates, [[text() for _ in range(references)] for _ in candidates]


def coco(candidates, references):
    return (
        {index: [" ".join(tokens) for tokens in each] for index, each in enumerate(references)},
        {index: [" ".join(tokens)] for index, tokens in enumerate(candidates)},
    )


def our_bleu(candidates, references, nltk):
    return bleu(wording_counts([candidates], references, nltk)[0]["bleu"].sum(0), nltk)


def test_bleu_equals_pycocoevalcap(corpus):
    expected, _ = Bleu(4).compute_score(*coco(*corpus))
    assert our_bleu(*corpus, nltk=False) == pytest.approx(expected)
    assert expected[3] > 0.01


def test_paper_bleu_equals_nltk(corpus):
    weights = [(1,), (0.5, 0.5), (0.33,) * 3, (0.25,) * 4]
    expected = corpus_bleu(corpus[1], corpus[0], weights)
    assert our_bleu(*corpus, nltk=True) == pytest.approx(expected)


def test_rouge_equals_pycocoevalcap(corpus):
    _, expected = Rouge().compute_score(*coco(*corpus))
    assert list(map(rouge_l, *corpus)) == pytest.approx(expected)


def test_cider_equals_pycocoevalcap(corpus):
    _, expected = CocoCider().compute_score(*coco(*corpus))
    assert wording_counts([corpus[0]], corpus[1], False)[0]["cider"] == pytest.approx(expected)


def test_an_order_without_a_match_scores_zero():
    assert our_bleu([["a", "b"]], [[["a", "b"]]], nltk=False).tolist() == [1, 1, 0, 0]
    assert our_bleu([[]], [[[]]], nltk=False).tolist() == [0, 0, 0, 0]
