"""What every benchmark shares: rows of sides, timing, and the peers that run in Node."""

import json
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).parent


class Side(NamedTuple):
    """One way to do a row's work. `run` does it once, checks it, and returns items a second."""

    name: str
    run: Callable[[], float]
    target: float | None = None  # How many times faster than this side we must be.


class Row(NamedTuple):
    work: str
    ours: Callable[[], float]
    others: list[Side]


def rate(items, work, expected):
    began = time.perf_counter()
    results = work()
    elapsed = time.perf_counter() - began
    assert results == expected, "the results are wrong"
    return items / elapsed


def medians(row, rounds):
    """Our median rate, then each other side's. The sides take turns, so they share the noise."""
    runs = [row.ours, *(side.run for side in row.others)]
    rates = [[run() for run in runs] for _ in range(rounds)]
    return [statistics.median(each) for each in zip(*rates, strict=True)]


def in_node(peer, **request):
    done = subprocess.run(
        ["node", HERE / "node" / "peers.js"],
        input=json.dumps({"peer": peer, **request}),
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    return float(done.stdout)
