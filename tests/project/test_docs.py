"""The docs' examples run, their links lead somewhere, and they name all that is public."""

import dataclasses
import re
import subprocess
import sys

import pytest

import batchpool
from batchpool.tools import python
from tests.support.docs import ROOT, examples, page
from tests.support.requirements import require_program

PAGES = ["README", *(path.stem for path in sorted((ROOT / "docs").glob("*.md")))]


@pytest.mark.parametrize("name", ["pool", "programs", "python"])
def test_the_examples_run(name):
    if name == "programs":
        require_program("sqlite3", "sqlite3")
    assert examples(name)
    for example in examples(name):
        exec(example, {})


def test_the_demo_survives_a_crash_and_a_hang():
    demo = [sys.executable, ROOT / "docs/demo.py", ROOT / "tests/support"]
    output = subprocess.run(demo, capture_output=True, text=True, check=True).stdout
    assert re.match(
        r"(?s)[1-9]\d* functions.*WorkerDiedError.*TaskTimeoutError.*still working", output
    )


def test_ci_runs_the_readmes_test_command():
    [command] = [
        line
        for block in examples("README", "sh")
        for line in block.splitlines()
        if "pytest" in line
    ]
    assert command in (ROOT / ".ci/run").read_text().splitlines()


def test_every_public_name_has_a_docstring_and_a_place():
    manual = "".join(map(page, PAGES))
    for module in (batchpool, python):
        for name in module.__all__:
            assert getattr(module, name).__doc__, name
            assert re.search(rf"`[\w.]*\b{name}\b", manual), name
    members = [
        *(field.name for field in dataclasses.fields(batchpool.Program)),
        *vars(batchpool.BatchPool),
        *vars(batchpool.Reply),
        *batchpool.PoolOptions.__annotations__,
        *batchpool.MapOptions.__annotations__,
        *batchpool.PoolStats.__annotations__,
    ]
    assert [m for m in members if not m.startswith("_") and f"`{m}" not in manual] == []


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_somewhere(name):
    here = ROOT / ("README.md" if name == "README" else f"docs/{name}.md")
    prose = re.sub(r"(?s)```.*?```|`[^`]*`", "", page(name))
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        path = here.parent / target if target else here
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", path.read_text("utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
