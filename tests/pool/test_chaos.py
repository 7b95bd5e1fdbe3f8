import pytest

from tests.support.chaos import PROTOCOLS, Chaos


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_short_chaos_run(protocol):
    chaos = Chaos(protocol, tasks=4000, seed=1).run()
    assert chaos.outcomes["Reply"] > 3800
    assert {"died", "retired", "output_limit"} <= set(chaos.stats["worker_ends"])
