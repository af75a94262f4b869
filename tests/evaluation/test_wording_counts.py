import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from cxr_jax.evaluation.text_scores import ngram_rarity
from cxr_jax.evaluation.wording import wording_counts

TEXT = st.lists(st.sampled_from("abcd"), max_size=9)
STUDY = st.tuples(TEXT, TEXT, st.lists(TEXT, min_size=1, max_size=3))


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.lists(STUDY, min_size=1, max_size=6), st.booleans())
def test_a_study_alone_is_counted_as_in_its_set_given_that_sets_rarities(studies, nltk):
    *systems, references = zip(*studies, strict=True)
    rarity = ngram_rarity(references)
    for candidates, counts in zip(systems, wording_counts(systems, references, nltk), strict=True):
        for row, (candidate, own) in enumerate(zip(candidates, references, strict=True)):
            [alone] = wording_counts([[candidate]], [own], nltk, rarity)
            for name, [value] in alone.items():
                np.testing.assert_allclose(counts[name][row], value, atol=1e-9)
