import threading

from cxr_jax import InputError
from cxr_jax.base.cores import ahead


def test_a_few_items_are_begun_while_the_caller_has_this_one_and_a_bad_one_stops_nothing():
    begun, bad = [threading.Event() for _ in range(4)], InputError("bad")

    def read(number):
        begun[number].set()
        if number == 1:
            raise bad
        return number

    results = ahead(read, range(4), threads=1)
    assert next(results) == 0
    assert begun[2].wait(60) and not begun[3].is_set()
    assert list(results) == [bad, 2, 3]
