import random

import pytest

from batchpool.stream import Job
from batchpool.stream._ledger import Ledger

LEASE = 6.0


@pytest.mark.parametrize("seed", range(10))
def test_any_order_of_events_keeps_the_books_right(seed):
    rng = random.Random(seed)
    max_active = rng.randint(1, 6)
    ledger = Ledger(max_active, LEASE)
    running, reporting = [], []
    now, settled = 0.0, 0
    for _ in range(1000):
        now += rng.random()
        event = rng.choice(["admit", "start", "finish", "settle", "extend"])
        if event == "admit":
            keys = [rng.randrange(12) for _ in range(ledger.room)]
            ledger.admit([Job(k, None, deadline=now + rng.uniform(-1, 6)) for k in keys], now, now)
        elif event == "start":
            started = ledger.start(now)
            assert all(held.expires > now for held in started)
            running += started
        elif event == "finish" and running:
            reporting.append(running.pop(rng.randrange(len(running))))
            ledger.finish()
        elif event == "settle" and reporting:
            ledger.settle(reporting.pop(), is_done=rng.random() < 0.5)
            settled += 1
        elif event == "extend":
            for held in ledger.take_extensions(now):
                ledger.note_extended(held, now)
            assert all(held.expires >= now + LEASE * 2 / 3 for held in running + reporting)

        started = running + reporting
        assert len({held.job.key for held in started}) == len(started)
        assert ledger.running == len(running) <= max_active
        assert len(ledger) == ledger.buffered + len(started) <= 2 * max_active
        waiting_duplicates = sum(held.duplicate is not None for held in started)
        dropped = ledger.duplicates + ledger.expired
        assert ledger.received == len(ledger) + waiting_duplicates + dropped + settled
    assert settled > 20
