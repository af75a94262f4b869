from unittest import mock

import numpy as np
import pytest

from cxr_jax.base.messages import InputError
from cxr_jax.evaluation import custom_scores
from cxr_jax.findings.names import GROUPS
from cxr_jax.text.protocols import get_protocol
from cxr_jax.text.vocabulary import SPECIALS, Vocabulary
from cxr_jax.training.self_critical import Reward, advantages, parse_rewards

REPORTS = ["The heart is enlarged.", "The lungs are clear."]


def rewards(setting):
    parts = REPORTS, get_protocol("report"), Vocabulary(SPECIALS), GROUPS
    return Reward(parse_rewards(setting), *parts)(REPORTS, [0, 0]).tolist()


def test_built_in_scores_are_weighed_and_summed():
    assert rewards("bleu_4, rouge_l=2, finding_f1=0.5") == pytest.approx([3.5, 2 * 2 / 5], abs=1e-3)


def test_any_score_of_one_study_can_be_the_reward():
    with mock.patch.dict(custom_scores._SCORES):

        @custom_scores.register_score("size")
        def size(predictions, references):
            return {"ours": list(map(len, predictions)), "theirs": list(map(len, references))}

        custom_scores.register_score("whole", per_study=False)(size)
        assert rewards("size_theirs,size_ours=-1") == [0, 2]
        with pytest.raises(InputError, match="name one of size_ours, size_theirs"):
            rewards("size")
        with pytest.raises(InputError, match="'whole' is no score of one study"):
            rewards("whole")


@pytest.mark.parametrize("name", ["radcliq", "radcliq_v1=2", "negated_radcliq"])
def test_radcliq_is_no_reward(name):
    with pytest.raises(InputError, match="cannot be a reward"):
        parse_rewards(name)


def test_a_study_learns_nothing_from_a_score_that_is_nan_for_one_of_its_texts():
    with mock.patch.dict(custom_scores._SCORES):
        custom_scores.register_score("size")(lambda ours, _: [len(x) or np.nan for x in ours])
        reward = Reward({"size": -1.0}, REPORTS, get_protocol("report"), Vocabulary([]), GROUPS)
        assert reward(["", "abc", "a", "ab"], [0, 0, 1, 1]).tolist() == [0, 0, -1, -2]
        with pytest.raises(InputError, match=r"no value .* for any text"):
            reward(["", ""], [0, 1])


def test_a_groups_samples_are_measured_against_each_other_alone():
    found = advantages(np.array([[1.0, 3.0], [10.0, 50.0], [7.0, 7.0]]), group=2)
    np.testing.assert_allclose(found, [[-0.5, 0.5], [-0.5, 0.5], [0, 0]], atol=1e-3)
