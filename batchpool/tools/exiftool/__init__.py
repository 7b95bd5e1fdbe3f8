"""Read and write the metadata of photos, videos and documents with ExifTool."""

from batchpool.tools.exiftool._client import ExifTool
from batchpool.tools.exiftool._protocol import ExifToolError
from batchpool.tools.exiftool._reading import Metadata, ReadOptions
from batchpool.tools.exiftool._writing import TagRejectedError, WriteOptions, WriteResult

__all__ = [
    "ExifTool",
    "ExifToolError",
    "Metadata",
    "ReadOptions",
    "TagRejectedError",
    "WriteOptions",
    "WriteResult",
]
