"""The examples on the pages about tools run, and the pages name all that is public."""

import inspect
import io
import json
import re
import shlex
import subprocess
import sys

import pytest

from batchpool.cli import main
from batchpool.tools import exiftool, git, graphicsmagick, powershell, shell
from tests.support.docs import examples, file_name, page
from tests.support.photos import png
from tests.support.requirements import require_module, require_program

PACKAGES = {
    "exiftool": ("exiftool", "libimage-exiftool-perl"),
    "graphicsmagick": ("gm", "graphicsmagick"),
    "shell": ("bash", "bash"),
    "powershell": ("pwsh", "powershell"),
    "git": ("git", "git"),
}
REPOSITORY = """
git init -q repository; cd repository; echo Hello >README; git add README
git -c user.name=test -c user.email=test@example.invalid commit -q --no-gpg-sign -m Hello
"""


def tool_of(example):
    return re.search(r"batchpool\.tools\.(\w+)", example)[1]


@pytest.mark.parametrize(
    "example", examples("README") + examples("tools") + examples("migrating"), ids=tool_of
)
def test_the_python_examples_run(example, photo, capsys):
    require_program(*PACKAGES[tool_of(example)])
    if tool_of(example) == "git":
        subprocess.run(["sh", "-ec", REPOSITORY], check=True)
    exec(example, {})
    assert "assert" in example or capsys.readouterr().out == "Acme\n"


def test_the_thumbnail_service(folder):
    require_program("gm", "graphicsmagick")
    require_module("flask", "flask")
    [example] = [one for one in examples("deployment") if file_name(one) == "thumbnail_app.py"]
    exec(example, site := {"__name__": "thumbnail_app"})

    def post(data):
        form = {"photo": (io.BytesIO(data), "photo.jpg")}
        return site["app"].test_client().post("/thumbnail", data=form)

    with site["gm"] as gm:
        assert gm.identify(post(png(512, 64)).data) == ("JPEG", 256, 32, 1)
        assert [post(bad).status_code for bad in (b"", b"text", b"<svg/>")] == [422] * 3


def test_the_command_line_examples_run(has_exiftool, photo):
    require_program("gm", "graphicsmagick")
    command = f'batchpool() {{ {shlex.quote(sys.executable)} -m batchpool "$@"; }}\n'
    first, described, check = (
        subprocess.check_output(["sh", "-c", command + example], text=True)
        for example in examples("cli", "sh")
    )
    assert [first] == examples("cli", "json")
    assert "JPEG 16x8" in json.loads(described)["stdout"]
    assert "gets the fail token" in check


@pytest.mark.parametrize("module", [exiftool, git, graphicsmagick, powershell, shell])
def test_every_public_name_has_a_docstring_and_is_in_the_docs(module):
    words = set(re.findall(r"\w+", page("tools")))
    for name in module.__all__:
        public = getattr(module, name)
        own = [base for base in public.__mro__ if base.__module__.startswith("batchpool.tools")]
        members = {k: v for base in own for k, v in vars(base).items() if not k.startswith("_")}
        assert all(one.__doc__ for one in (public, *filter(inspect.isfunction, members.values())))
        assert {name, *members, *vars(public).get("__annotations__", ())} - words == set()


@pytest.mark.parametrize("action", ["run", "check"])
def test_every_flag_is_in_the_docs(action, capsys):
    with pytest.raises(SystemExit):
        main([action, "--help"])
    flags = set(re.findall(r"(?<= )--\w[-\w]*(?= [A-Z{]|  )", capsys.readouterr().out))
    assert len(flags) > 10
    assert flags - {"--help"} <= set(re.findall(r"--[-\w]+", page("cli")))
