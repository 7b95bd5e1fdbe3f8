"""The three kinds of broker behind one face, so that one test can run against them all.

Payloads and results are JSON objects. A job has two attempts, with no delay to speak of.
"""

import json

from batchpool.stream import Backoff
from batchpool.stream.sources.memory import MemorySource
from batchpool.stream.sources.redis import RedisSource
from batchpool.stream.sources.zeebe import ZeebeSource


class MemoryBroker:
    def __init__(self):
        self._source = MemorySource(max_attempts=2)

    def source(self):
        return self._source

    def add(self, payloads, headers=None):
        return [self._source.put(payload, headers=headers) for payload in payloads]

    def results(self):
        return self._source.completed

    def errors(self):
        return {key: repr(error) for key, error in self._source.failed.items()}

    def break_streams(self):
        self._source.break_stream()


class RedisBroker:
    def __init__(self, server):
        import redis

        self.server = server
        self.client = redis.Redis.from_url(server.url, decode_responses=True, protocol=2)
        self.client.flushall()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.client.close()

    @staticmethod
    def source_at(port, **options):
        defaults = {"max_attempts": 2, "retry": Backoff(0.001, 0.001), "result_stream": "results"}
        url = f"redis://127.0.0.1:{port}"
        return RedisSource(url, **{"stream": "jobs", "group": "g", **defaults, **options})

    def source(self, **options):
        return self.source_at(self.server.port, **options)

    def add(self, payloads, headers=None):
        with self.client.pipeline(transaction=False) as pipeline:
            for payload in payloads:
                pipeline.xadd("jobs", {"payload": json.dumps(payload), **(headers or {})})
            return pipeline.execute()

    def entries(self, key):
        return [fields for _, fields in self.client.xrange(key)]

    def results(self):
        entries = self.entries("results")
        results = {entry["id"]: json.loads(entry["result"]) for entry in entries}
        assert len(results) == len(entries), "a job has two results"
        return results

    def errors(self):
        return {entry["id"]: entry["error"] for entry in self.entries("jobs:g:dead")}

    def count_done(self):
        return self.client.xlen("results")

    def count_out(self):
        """How many jobs have been given out and are not finished."""
        return self.client.xpending("jobs", "g")["pending"]

    def break_streams(self):
        self.client.client_kill_filter(_type="normal", skipme=True)

    def restart(self):
        self.server.kill()
        self.client.connection_pool.disconnect()
        self.server.start()


class ZeebeBroker:
    def __init__(self, gateway):
        self.server = gateway
        self._engine = gateway.engine

    @staticmethod
    def source_at(port, **options):
        defaults = {"job_type": "work", "retry_delay": 0, "tls": False, "tenant_ids": []}
        return ZeebeSource(f"127.0.0.1:{port}", **{**defaults, **options})

    def source(self, **options):
        return self.source_at(self.server.port, **options)

    def add(self, payloads, headers=None):
        return [self._engine.add(payload, headers=headers, retries=2) for payload in payloads]

    def results(self):
        completed = self._engine.in_state("completed").items()
        return {key: json.loads(record.last_request.variables) for key, record in completed}

    def errors(self):
        incidents = self._engine.in_state("incident").items()
        return {key: record.last_request.errorMessage for key, record in incidents}

    def count_done(self):
        return self._engine.counts["completed"]

    def count_out(self):
        return len(self._engine.in_state("active"))

    def break_streams(self):
        self.restart()

    def restart(self):
        self.server.stop()
        self.server.start()
