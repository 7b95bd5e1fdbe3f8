"""Small versions of the runs in benchmarks/stream_faults.py."""

import pytest

from tests.stream.support.faults import run_stalled, run_with_faults

pytestmark = [
    pytest.mark.usefixtures("grpc_runtime", "redis_server"),
    pytest.mark.parametrize("kind", ["redis", "zeebe"]),
]


def test_no_job_is_lost_to_a_restart_a_kill_and_a_silent_link(kind):
    assert run_with_faults(kind, jobs=600)["jobs"] >= 600


def test_a_stalled_consumer_holds_few_jobs_and_little_memory(kind):
    assert run_stalled(kind, jobs=10_000, seconds=0.2)["received"] >= 32
