"""The full chaos run: `python -m benchmarks.chaos [--tasks N] [--seed N]`.

It fails on a wrong reply, an unsettled future, a task that ran twice, a leak, or growing memory.
"""

import argparse
import time

from tests.support.chaos import PROTOCOLS, Chaos

_FLAT = 1.05
# Resident memory also holds what the C allocator keeps free for each thread, which takes a while
# to reach its level.
_FLAT_RESIDENT = 1.25


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=200_000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--protocol", choices=PROTOCOLS, action="append")
    options = parser.parse_args()
    for protocol in options.protocol or PROTOCOLS:
        started = time.monotonic()
        chaos = Chaos(protocol, options.tasks, options.seed).run()
        print(f"{protocol}: {options.tasks} tasks in {time.monotonic() - started:.0f} s")
        print("  outcomes:", dict(chaos.outcomes.most_common()))
        print("  worker ends:", chaos.stats["worker_ends"])
        print("  MB after each tenth:", *(f"{size / 1e6:.1f}" for size in chaos.memory))
        print("  live allocations:", *chaos.objects)
        assert min(chaos.objects[-3:]) < _FLAT * chaos.objects[0], "objects pile up"
        assert chaos.memory[-1] < _FLAT_RESIDENT * chaos.memory[0], "memory grew"


if __name__ == "__main__":
    main()
