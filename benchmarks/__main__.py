"""Every benchmark, beside every peer, as Markdown tables. The peers must be installed first:

pip install -e ".[test]" -r benchmarks/requirements.txt
npm install --prefix benchmarks/node --no-package-lock
"""

import argparse
import tempfile
from typing import NamedTuple

from benchmarks import pools, streams, tools, wide
from benchmarks.files import Files
from benchmarks.measure import Side, medians


class Result(NamedTuple):
    work: str
    side: Side
    ratio: float


def report(rows, options):
    """Run the rows, and print each as soon as it is done."""
    print(
        "\n| Work | Ours, a second | Beside | Theirs | Ratio | Target |\n|---|--:|---|--:|--:|---|"
    )
    results = []
    for row in (row for row in rows if options.only.lower() in row.work.lower()):
        ours, *others = medians(row, options.rounds)
        lead = f"{row.work} | {figure(ours)}"
        for side, theirs in zip(row.others, others, strict=True):
            results.append(result := Result(row.work, side, ours / theirs))
            verdict = f"{side.target or ''}"
            if side.target and result.ratio < side.target:
                verdict += ": **missed**"
            cells = lead, side.name, figure(theirs), f"{result.ratio:.3g}", verdict
            print("|", " | ".join(cells), "|", flush=True)
            lead = " | "
    return results


def figure(rate):
    """Three digits: no more are repeatable."""
    return f"{float(f'{rate:.3g}'):,g}" if rate < 1e6 else f"{rate / 1e6:.3g} million"


def main():
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument(
        "--only", default="", metavar="TEXT", help="the rows with this in their name"
    )
    parser.add_argument("--photos", metavar="DIR", help="real JPEGs, in place of a generated one")
    parser.add_argument("--chart", metavar="FILE", help="draw the first table there")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        files = Files(folder, options.photos)
        beside_peers = report([*pools.ROWS, *tools.rows(files), *streams.ROWS], options)
        report(wide.rows(files), options)
    if options.chart:
        from benchmarks.chart import draw

        draw(beside_peers, options.chart)


if __name__ == "__main__":
    main()
