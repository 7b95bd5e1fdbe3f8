"""A consumer process for the fault runs: `python -m tests.stream.support.consumer KIND PORT MODE`.

It says "ready", starts at the first line of input, prints its stats for each further line, and
stops gracefully at the end of input.
"""

import dataclasses
import json
import logging
import sys

from batchpool import Backoff, BatchPool, stream_jobs
from batchpool.tools.python import python_program
from tests.stream.support.brokers import RedisBroker, ZeebeBroker
from tests.stream.support.scripted import Stall


def serve(source, handler, **options):
    print("ready", flush=True)
    sys.stdin.readline()
    stream = stream_jobs(source, handler, **options)
    for _ in sys.stdin:
        print(json.dumps(dataclasses.asdict(stream.stats())), flush=True)
    return stream


def main(kind, port, mode):
    logging.disable(logging.WARNING)
    broker = {"redis": RedisBroker, "zeebe": ZeebeBroker}[kind]
    if mode == "stall":
        with Stall() as stall:
            stream = serve(broker.source_at(port), stall, poll_interval=0.05)
            stream.stop()
        stream.wait()
        return
    # A lapsed lease costs an attempt in Redis, so there it must outlast a busy machine's pauses.
    source = broker.source_at(port, lease=0.75 if kind == "redis" else 0.4, timeout=0.3)
    with BatchPool(python_program("tests.stream.support.work:square"), max_workers=2) as pool:
        serve(
            source,
            lambda job: pool.submit(json.dumps(job.payload), parser=_parse),
            reconnect=Backoff(0.05, 0.5),
            idle_timeout=0.75,
            poll_interval=0.2,
        ).close()


def _parse(reply):
    return json.loads(reply.stdout)


if __name__ == "__main__":
    main(*sys.argv[1:])
