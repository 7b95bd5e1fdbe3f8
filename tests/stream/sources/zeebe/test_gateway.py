"""The stand-in gateway must satisfy a client that we did not write."""

import json
import subprocess
import sys

from tests.support.waiting import wait_until

# In a process of its own, since grpc.aio starts a thread that never ends.
WORKER = """
import asyncio, sys
import pyzeebe, pyzeebe.errors

async def main():
    worker = pyzeebe.ZeebeWorker(pyzeebe.create_insecure_channel(sys.argv[1]), stream_enabled=True)

    @worker.task("work")
    async def invert(n):
        if n < 0:
            raise pyzeebe.errors.BusinessError("negative")
        return {"inverse": 1 / n}

    await worker.work()

asyncio.run(main())
"""


def test_a_pyzeebe_worker_completes_fails_and_throws(gateway):
    engine = gateway.engine
    keys = [engine.add({"n": 2})]
    command = [sys.executable, "-c", WORKER, gateway.address]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as worker:
        try:
            wait_until(lambda: engine.subscriptions)
            keys += [engine.add({"n": n}) for n in (4, 0, -1)]
            polled, pushed, failed, thrown = records = [engine.records[key] for key in keys]
            states = ["completed", "completed", "incident", "thrown"]
            wait_until(lambda: [record.state for record in records] == states)
        finally:
            worker.kill()
    assert json.loads(polled.last_request.variables)["inverse"] == 0.5
    assert json.loads(pushed.last_request.variables)["inverse"] == 0.25
    assert failed.activations == 3
    assert thrown.last_request.errorCode == "negative"
    assert engine.counts["pushed"] == 5
