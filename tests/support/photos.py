"""Small image files, made from nothing, and names and text that tools tend to misread."""

import os
import random
import struct
import zlib

_AWKWARD_PIECES = [
    *"-#$@%[]*?'\"\\=<>|&;`~:,{}() \t\n\r",
    *[
        "\r\n",
        "−",
        "’",
        "é",
        "中",
        "🙂",
        "\u2028",
        "%d",
        "%20c",
        "[0]",
        "$(id)",
        "${status}",
        "\\n",
    ],
    *["{ready}", "{ready0}", "-execute", "#[CSTR]", "{{id}}", "{done 1 0}", " missing", "png:"],
    *["a", "b", "Z", "7", "1.10", "true"],
]
_NOT_UTF8 = [os.fsdecode(b"\xff"), os.fsdecode(b"\xe9")]


def awkward_texts(seed, count, *, unicode_only=False):
    """Every piece by itself, then `count` seeded mixtures. None is empty, and none comes twice."""
    pieces = _AWKWARD_PIECES if unicode_only else _AWKWARD_PIECES + _NOT_UTF8
    generator = random.Random(seed)
    mixtures = ["".join(generator.choices(pieces, k=generator.randint(2, 6))) for _ in range(count)]
    return list(dict.fromkeys([*pieces, *mixtures]))


def jpeg(width=16, height=8, *, make=None, orientation=1):
    """A grey JPEG. With `make`, it has EXIF."""
    one_code = bytes([1, *[0] * 16])  # A one-bit code for 0: "no change", or "end of block".
    blocks = -(-width // 8) * -(-height // 8)
    parts = [
        b"\xff\xd8",
        _segment(0xE1, _exif(make, orientation)) if make else b"",
        _segment(0xDB, bytes([0, *[1] * 64])),
        _segment(0xC0, struct.pack(">BHHB3B", 8, height, width, 1, 1, 0x11, 0)),
        _segment(0xC4, b"\x00" + one_code + b"\x10" + one_code),
        _segment(0xDA, bytes([1, 1, 0, 0, 63, 0])),
        bytes(-(-blocks // 4)),
        b"\xff\xd9",
    ]
    return b"".join(parts)


def png(width=16, height=8):
    """A black PNG."""
    header = struct.pack(">II5B", width, height, 8, 0, 0, 0, 0)
    pixels = zlib.compress(bytes((width + 1) * height))
    chunks = [_chunk(b"IHDR", header), _chunk(b"IDAT", pixels), _chunk(b"IEND", b"")]
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunks)


def gif(frames=1):
    """A GIF of one pixel."""
    frame = b"," + struct.pack("<4HB", 0, 0, 1, 1, 0) + b"\x02\x02\x44\x01\x00"
    return b"GIF89a" + struct.pack("<2H3B", 1, 1, 0x80, 0, 0) + bytes(6) + frame * frames + b";"


def _segment(marker, body):
    return struct.pack(">BBH", 0xFF, marker, len(body) + 2) + body


def _exif(make, orientation):
    text = make.encode().ljust(4, b"\0") + b"\0"
    entries = struct.pack(">HHIIHHIH2x", 0x10F, 2, len(text), 38, 0x112, 3, 1, orientation)
    return b"Exif\0\0MM\0*" + struct.pack(">IH", 8, 2) + entries + bytes(4) + text


def _chunk(kind, body):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
