"""The job stream's fault runs at full size: `python -m benchmarks.stream_faults`.

Each run fails with an assertion if a job is lost or a bound is broken.
"""

from tests.stream.support.faults import run_stalled, run_with_faults


def main():
    for kind in ("redis", "zeebe"):
        print(f"{kind}, with faults:", run_with_faults(kind, jobs=10_000))
        print(f"{kind}, stalled:", run_stalled(kind, jobs=100_000, seconds=5))


if __name__ == "__main__":
    main()
