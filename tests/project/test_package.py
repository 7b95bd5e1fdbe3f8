"""The package as a whole: its layers, its types, and what is installed."""

import ast
import os
import shutil
import subprocess
import sys
import tarfile
import venv
import zipfile

import pytest

from tests.support.docs import ROOT
from tests.support.requirements import require_module, require_program

PACKAGE = ROOT / "batchpool"
BASE = {"errors", "_mailbox", "_options"}
# "" is the public API, `from batchpool import ...`.
MAY_IMPORT = {
    "protocol": BASE,
    "process": BASE | {"protocol"},
    "pool": BASE | {"protocol", "process"},
    "stream": BASE,
    "tools": {""},
    "cli": {"", "tools"},
}

USERS_CODE = """
from collections.abc import Generator
from concurrent.futures import Future
from typing_extensions import assert_type
from batchpool import BatchPool, Program, Reply, TaskFuture, WorkerEnded

def size(reply: Reply) -> int:
    return len(reply.stdout)

pool = BatchPool(Program(["tool"], version_command="v", pass_pattern="OK"), max_workers=2)
assert_type(pool.run("a", timeout=1), Reply)
assert_type(pool.run(b"a", parser=size), int)
assert_type(pool.submit("a", parser=lambda reply: reply.stdout), TaskFuture[str])
assert_type(pool.map(["a"], parser=size, ordered=False), Generator[int, None, None])
assert_type(next(pool.map(["a"], return_exceptions=True)), Reply | Exception)
assert_type(pool.stats()["tasks"]["passed"], int)
future: Future[Reply] = pool.submit("a")
pool.on(WorkerEnded, lambda event: assert_type(event.pid, int))
pool.run("a", timeot=1)  # type: ignore[call-overload]
"""


def run(*argv, cwd):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(argv, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("layer", MAY_IMPORT)
def test_imports_point_one_way(layer):
    files = [*PACKAGE.glob(f"{layer}.py"), *PACKAGE.glob(f"{layer}/**/*.py")]
    imported = set()
    for node in (node for file in files for node in ast.walk(ast.parse(file.read_bytes()))):
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0
            imported.add(node.module)
        elif isinstance(node, ast.Import):
            imported.update(alias.name for alias in node.names)
    layers = {f"{name}.".split(".")[1] for name in imported if name.startswith("batchpool")}
    assert layers
    assert layers - {layer} <= MAY_IMPORT[layer]


def test_users_code_type_checks_strictly(tmp_path):
    require_module("mypy", "mypy")
    (code := tmp_path / "user.py").write_text(USERS_CODE)
    options = ["--strict", "--follow-imports=silent", f"--cache-dir={tmp_path}"]
    assert "Success" in run(sys.executable, "-m", "mypy", *options, code, cwd=ROOT)


@pytest.fixture
def source(tmp_path):
    """A copy of the project, so that building it leaves nothing in the checkout."""
    ignored = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "node_modules")
    return shutil.copytree(ROOT, tmp_path / "source", ignore=ignored)


def assert_the_demo_runs_from(requirement, tmp_path):
    venv.create(tmp_path / "venv", symlinks=True)
    python = tmp_path / "venv/bin/python"
    run(sys.executable, "-m", "pip", "--python", python, "install", requirement, cwd=tmp_path)
    shutil.copy(ROOT / "docs/demo.py", tmp_path)
    assert "still working" in run(python, "demo.py", ".", cwd=tmp_path)
    assert "check" in run(tmp_path / "venv/bin/batchpool", "--help", cwd=tmp_path)


def test_the_wheel_and_sdist_hold_what_they_should_and_the_wheel_runs(source, tmp_path):
    require_module("build", "build")
    run(sys.executable, "-m", "build", cwd=source)
    package = {str(p.relative_to(source)) for p in source.glob("batchpool/**/*") if p.is_file()}
    assert "batchpool/py.typed" in package
    [wheel], [sdist] = source.glob("dist/*.whl"), source.glob("dist/*.tar.gz")
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == package
    with tarfile.open(sdist) as archive:
        names = {member.name.split("/", 1)[1] for member in archive if member.isfile()}
    extras = {name for name in names - package if ".egg-info/" not in name}
    assert extras == {"CHANGELOG.md", "PKG-INFO", "README.md", "pyproject.toml", "setup.cfg"}
    assert_the_demo_runs_from(wheel, tmp_path)


def test_it_installs_from_a_git_url(source, tmp_path):
    require_program("git", "git")
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "All"]):
        run(*git, *command, cwd=source)
    assert_the_demo_runs_from(f"git+{source.as_uri()}", tmp_path)
