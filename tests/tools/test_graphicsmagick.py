import io
import os
import stat
from pathlib import Path

import pytest

from batchpool import CommandFailedError, TaskTimeoutError
from batchpool.tools.graphicsmagick import GraphicsMagick, GraphicsMagickError, ImageInfo
from tests.support.photos import awkward_texts, gif, jpeg, png
from tests.support.requirements import require_program


@pytest.fixture
def gm(folder):
    require_program("gm", "graphicsmagick")
    with GraphicsMagick(max_workers=1) as client:
        yield client


def test_identify(gm, photo):
    assert gm.identify(photo) == ImageInfo("JPEG", 16, 8, 1)
    assert gm.submit_identify(io.BytesIO(gif(3))).result() == ImageInfo("GIF", 1, 1, 3)
    Path("misnamed.jpg").write_bytes(png())
    sources = ["misnamed.jpg", b"noise", "missing.png", "."]
    found, *errors = gm.identify_many(sources, return_exceptions=True)
    assert found.format == "PNG"
    assert list(map(type, errors)) == [GraphicsMagickError, FileNotFoundError, IsADirectoryError]
    assert "cannot identify the data: No decode delegate" in str(errors[0])


def test_convert(gm, photo):
    assert gm.convert(photo, "half.png", ["-resize", "50%"]) == ("half.png", [])
    assert gm.identify("half.png") == ImageInfo("PNG", 8, 4, 1)
    gm.submit_convert(gif(3), "one.gif", frame=2).result()
    list(gm.convert_many([(gif(3), "all.gif"), (photo, photo)], ["-rotate", 90]))
    found = gm.identify_many(["one.gif", "all.gif", photo])
    assert [(info.width, info.frames) for info in found] == [(1, 1), (1, 3), (8, 1)]
    [warning] = gm.convert(jpeg(400, 400)[:-300], "cut.png").warnings
    assert "remature end" in warning


def test_thumbnails_are_upright_never_enlarged_and_without_metadata(gm):
    turned = jpeg(800, 400, make="Secret", orientation=6)
    pairs = [(turned, "turned.jpg"), (jpeg(16, 8), "small.jpg"), (png(90, 30), "wide.png")]
    made = [result.path for result in gm.thumbnail_many(pairs, 60)]
    assert [info[1:3] for info in gm.identify_many(made)] == [(30, 60), (16, 8), (60, 20)]
    assert b"Secret" not in Path("turned.jpg").read_bytes()
    gm.thumbnail(turned, "box.png", (100, 20))
    gm.submit_thumbnail(gif(3), "still.gif", 5).result()
    assert (gm.identify("box.png")[1:3], gm.identify("still.gif").frames) == ((10, 20), 1)
    for size in (0, "5x5", (1, 2, 3), 2.5):
        with pytest.raises(ValueError, match="size must be"):
            gm.thumbnail(turned, "a.jpg", size)


def test_awkward_names_are_read_and_written_exactly(gm):
    names = awkward_texts(5, 60)
    for width, name in enumerate(names, 1):
        os.mkdir(name)
        Path(name, name).write_bytes(png(width, 1))
    pairs = [(Path(name, name), Path(name, f"{name}.gif")) for name in names]
    assert len(list(gm.thumbnail_many(pairs, 500))) == len(names)
    found = gm.identify_many(destination for _, destination in pairs)
    assert [info[:2] for info in found] == [("GIF", width + 1) for width in range(len(names))]
    assert all(sorted(os.listdir(name)) == [name, f"{name}.gif"] for name in names)


def test_no_other_file_is_read_or_overwritten(gm):
    neighbours = {"v1.png": png(1, 1), "x.png": png(2, 1), "list": b"x.png\n"}
    for name, data in neighbours.items():
        Path(name).write_bytes(data)
    for name in ("x.png[0]", "x*.png", "[x].png", "xc:red", "png:x.png", "@list", "-"):
        with pytest.raises(FileNotFoundError):
            gm.identify(name)
    Path("v[1].png").write_bytes(png(3, 1))
    gm.convert("v[1].png", "v[1].png", ["-rotate", "90"], frame=0)
    assert gm.identify("v[1].png")[1:3] == (1, 3)
    gm.convert(gif(2), "%d.gif", ["+adjoin"])
    os.unlink("%d.gif")
    with pytest.raises(ValueError, match="starts with @"):
        gm.convert("x.png", "out.png", ["-comment", "@list"])

    link = os.path.abspath("x.png")
    svg = f'<?xml version="1.0"?><svg width="2" height="1"><image xlink:href="{link}"/></svg>'
    Path("drawing.jpg").write_text(svg)
    with pytest.raises(GraphicsMagickError, match="is a drawing"):
        gm.convert("drawing.jpg", "out.png")
    Path("drawing.mvg").write_text(f"viewbox 0 0 2 1\nimage over 0,0 2,1 '{link}'")
    with pytest.raises(GraphicsMagickError):
        gm.convert("drawing.mvg", "out.png")
    assert {name: Path(name).read_bytes() for name in neighbours} == neighbours
    assert len(os.listdir()) == 6


def test_a_destination_is_replaced_whole_or_not_at_all(gm, photo):
    before = photo.read_bytes()
    photo.chmod(0o600)
    os.mkdir("directory.png")
    os.mkfifo("never.png")
    for destination, args, error in [
        (photo, ["-nonesuch"], GraphicsMagickError),
        ("a.nonesuch", [], GraphicsMagickError),
        ("bare", [], ValueError),
        ("a.print", [], ValueError),
        ("directory.png", [], IsADirectoryError),
        ("missing/a.png", [], FileNotFoundError),
    ]:
        with pytest.raises(error):
            gm.convert(png(), destination, args)
    with pytest.raises(TaskTimeoutError):
        gm.convert(png(), photo, ["-map", "never.png"], timeout=0.1)
    assert photo.read_bytes() == before
    os.symlink(photo, "link.jpg")
    gm.convert(png(5, 5), "link.jpg")
    assert (gm.identify(photo).width, stat.S_IMODE(photo.stat().st_mode)) == (5, 0o600)
    assert len(os.listdir()) == 4


def test_raw_commands(gm, photo, folder):
    image = gm.execute("convert", "photo.jpg", "png:-").stdout_bytes
    assert image.startswith(b"\x89PNG")
    assert image.endswith(b"IEND\xaeB`\x82")
    imitation = '<123456789012345678:0>\n"a" # b'
    assert gm.execute("identify", "-format", imitation, photo).stdout == imitation + "\n"
    with pytest.raises(CommandFailedError, match="Unrecognized command"):
        gm.execute("nonesuch")
    assert not gm.submit_execute("identify", "missing.png", check=False).result().passed
    assert not gm.pool.stats()["worker_ends"]

    os.mkdir("elsewhere")
    os.chdir("elsewhere")
    gm.execute("convert", "-size", "3x3", "xc:red", "made.png")
    assert os.listdir(folder / "elsewhere") == ["made.png"]


@pytest.mark.parametrize(
    ("args", "reason"),
    [
        ([], "one of gm's commands"),
        (["# comment"], "one of gm's commands"),
        (["set", "-feedback", "off"], "one of gm's commands"),
        (["identify", "-"], "stdin"),
        (["convert", "png:-", "a.png"], "stdin"),
        (["convert", "-limit", "pixels", "1", "a.png", "b.png"], "later tasks"),
        (["convert", "-monitor", "a.png", "b.png"], "later tasks"),
        (["convert", "a.png", "mpr:kept"], "later tasks"),
        (["identify", *["a\nversion\n"] * 300], "at most"),
        (["identify", "a" * 5000], "at most"),
    ],
)
def test_what_would_hang_or_harm_a_worker_is_refused(args, reason):
    with GraphicsMagick() as gm, pytest.raises(ValueError, match=reason):
        gm.execute(*args)


def test_the_longest_command_that_is_taken_gets_one_reply(gm):
    words = ['"\\\n' * 5] * 249
    assert "exceeded" not in gm.execute("version", *words, check=False).stderr
    assert gm.execute("version").stdout.count("Host type") == 1
