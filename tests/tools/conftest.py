import os
import tempfile

import pytest

from batchpool.tools.exiftool import ExifTool
from tests.support.photos import jpeg
from tests.support.requirements import require_program


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty current directory. The test fails if it leaves a temporary file or a draft."""
    work, temporary = tmp_path / "work", tmp_path / "temporary"
    work.mkdir()
    temporary.mkdir()
    monkeypatch.chdir(work)
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    yield work
    assert os.listdir(temporary) == []
    assert list(work.rglob(".batchpool-*")) == []


@pytest.fixture
def photo(folder):
    (folder / "photo.jpg").write_bytes(jpeg(make="Acme", orientation=6))
    return folder / "photo.jpg"


@pytest.fixture
def has_exiftool():
    require_program("exiftool", "libimage-exiftool-perl")


@pytest.fixture
def exiftool(has_exiftool, folder):
    with ExifTool(max_workers=1) as client:
        yield client


@pytest.fixture
def stalling_config(has_exiftool, tmp_path):
    """Has ExifTool hang on a file whose Make is Hang, die on Crash, and hang writing Stall."""
    config = tmp_path / "stalling.config"
    config.write_text(r"""
        %Image::ExifTool::UserDefined = (
            'Image::ExifTool::Composite' => {
                Shout => {
                    Require => 'Make',
                    ValueConv => 'sleep 100 if $val eq "Hang"; $val eq "Crash" ? exit : uc $val',
                },
            },
            'Image::ExifTool::Exif::Main' => {
                0xd000 => {
                    Name => 'Stall',
                    Writable => 'string',
                    WriteGroup => 'IFD0',
                    RawConvInv => '$SIG{INT} = "IGNORE" if $val eq "deaf"; sleep 100; $val',
                },
            },
        );
        1;
    """)
    return config
