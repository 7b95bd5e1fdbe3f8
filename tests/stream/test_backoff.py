import random

import pytest

from batchpool.stream import Backoff


def test_default_delays_double_from_one_second_to_thirty():
    delays = [Backoff().delay(attempt, jitter=False) for attempt in range(1, 8)]
    assert delays == [1, 2, 4, 8, 16, 30, 30]


def test_jitter_adds_up_to_a_tenth_and_respects_the_cap():
    rng = random.Random(1)
    for _ in range(2000):
        initial = rng.uniform(0.001, 5)
        cap, attempt = initial * rng.uniform(1, 100), rng.randint(1, 10)
        plain = initial * 2 ** (attempt - 1)
        assert min(plain, cap) <= Backoff(initial, cap).delay(attempt) <= min(plain * 1.1, cap)
    assert len({Backoff().delay(1) for _ in range(10)}) > 1


def test_the_attempt_may_grow_without_bound():
    assert Backoff().delay(10**400) == 30


@pytest.mark.parametrize(
    ("delays", "named"), [((0, 1), "initial_delay"), ((2, 1), "max_delay"), ((1, "9"), "max_delay")]
)
def test_bad_delays_are_refused(delays, named):
    with pytest.raises((TypeError, ValueError), match=named):
        Backoff(*delays)
