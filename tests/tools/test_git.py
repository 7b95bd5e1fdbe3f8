import hashlib
import itertools
import os
import random
import subprocess
from pathlib import Path

import pytest

from batchpool import WorkerDiedError, WorkerStartError
from batchpool.tools.git import GitObject, GitObjects, ObjectNotFoundError
from tests.support.photos import awkward_texts
from tests.support.requirements import require_program


def git(*args, **options):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    return subprocess.check_output(["git", *identity, *args], **options).decode().strip()


def commit(files):
    for name, data in files.items():
        Path(name).write_bytes(data)
    git("add", "--all")
    git("commit", "--quiet", "--no-gpg-sign", "--message", "More")


def blob_id(data):
    return hashlib.sha1(b"blob %d\0%b" % (len(data), data)).hexdigest()


@pytest.fixture
def objects(folder, monkeypatch):
    require_program("git", "git")
    for name in [name for name in os.environ if name.startswith("GIT_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    git("init", "--quiet")
    commit({"a.txt": b"first\n"})
    with GitObjects(".", max_workers=2) as client:
        yield client


def test_each_type_of_object_and_new_commits(objects):
    assert objects.read("HEAD:a.txt") == GitObject(blob_id(b"first\n"), "blob", b"first\n")
    commit({"a.txt": b""})
    git("tag", "--annotate", "--message", "Tagged", "v1")
    os.chdir("/")
    found = objects.read_many(["HEAD", b"HEAD^{tree}", "v1", ":/More"])
    assert [one.type for one in found] == ["commit", "tree", "tag", "commit"]
    assert objects.submit_read("HEAD:a.txt").result().data == b""


def test_awkward_names_and_contents(objects):
    names = [*awkward_texts(8, 100), "a.txt\r", "a.txt\n", f"x\n{'0' * 40} blob 1"]
    generator = random.Random(8)
    files = {name: generator.randbytes(300) + os.fsencode(f"\n{name} missing\n") for name in names}
    files["large"] = generator.randbytes(1_000_000)
    commit(files)
    asked = [f"{revision}:{name}" for name in files for revision in ("HEAD", "HEAD~")] * 5
    results = list(objects.read_many(asked, return_exceptions=True))
    assert [one.data for one in results[::2]] == list(files.values()) * 5
    assert {type(error) for error in results[1::2]} == {ObjectNotFoundError}
    with pytest.raises(ObjectNotFoundError, match="has no object"):
        objects.read(f"{'0' * 40} blob 1\nx")
    assert not objects.pool.stats()["worker_ends"]


def test_a_bad_name_fails_only_itself(objects):
    seen = {}
    for data in (b"%d" % number for number in itertools.count()):
        if seen.setdefault(prefix := blob_id(data)[:4], data) != data:
            break
    commit({"one": data, "other": seen[prefix]})
    cut = git("hash-object", "-w", "--stdin", input=random.Random(1).randbytes(100_000))
    stored = Path(".git/objects", cut[:2], cut[2:])
    stored.chmod(0o600)
    os.truncate(stored, 50_000)
    bad = {
        "nonesuch": (LookupError, "has no object 'nonesuch'"),
        prefix: (ObjectNotFoundError, "is ambiguous"),
        "HEAD@{9}": (WorkerDiedError, "only has 2 entries"),
        "HEAD@{u}": (WorkerDiedError, "no upstream"),
        "HEAD:../x": (WorkerDiedError, "outside repository"),
        cut: (WorkerDiedError, cut),
        ":a.txt": (ValueError, "index"),
        "": (ValueError, "empty"),
        "a\0b": (ValueError, "NUL"),
    }
    names = [one for name in bad for one in (name, *["HEAD:a.txt"] * 9)]
    results = list(objects.read_many(names, return_exceptions=True))
    for error, (kind, reason) in zip(results[::10], bad.values(), strict=True):
        assert isinstance(error, kind)
        assert reason in str(error)
    del results[::10]
    assert {one.data for one in results} == {b"first\n"}


def test_the_repository_is_the_one_named(objects, tmp_path, monkeypatch):
    git("init", "--quiet", "--bare", tmp_path / "other")
    monkeypatch.setenv("GIT_DIR", str(tmp_path / "other"))
    assert objects.read("HEAD:a.txt").data == b"first\n"
    with (
        GitObjects(tmp_path / "missing") as nowhere,
        pytest.raises(WorkerStartError, match="fatal"),
    ):
        nowhere.read("HEAD")
