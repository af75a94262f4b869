import pytest

from cxr_jax.data.study import Study, view_position


def years(age):
    return Study(id="a", patient="a", images=(), report="", age=age).years


def test_ages_are_read_in_their_units():
    ages = {"058Y": 58, "018M": 1.5, "045D": 45 / 365.25, "6-month-old": 0.5, "45,5": 45.5}
    ages |= {"2 weeks": 14 / 365.25, ">89": 89, "45 male": 45, "000D": 0}
    assert {age: years(age) for age in ages} == pytest.approx(ages)
    assert {years(x) for x in ("", "411", "-1", "adult", "1980-01-31", "12.03.1980")} == {None}


def test_views_are_read_from_words_and_codes():
    views = {"P.A.": "PA", "ap_supine": "AP", "Frontal (PA)": "PA", "frontal": "FRONTAL"}
    views |= {"LL": "LATERAL", "399348003": "AP", "PA and lateral": "", "lateral decubitus": ""}
    assert {view: view_position(view) for view in views} == views
