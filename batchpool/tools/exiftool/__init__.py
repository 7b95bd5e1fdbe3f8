"""Read and write the metadata of photos, videos and documents with ExifTool."""

from batchpool.tools.exiftool._client import ExifTool
from batchpool.tools.exiftool._protocol import ExifToolError
from batchpool.tools.exiftool._reading import Metadata
from batchpool.tools.exiftool._writing import TagRejectedError, WriteResult

__all__ = ["ExifTool", "ExifToolError", "Metadata", "TagRejectedError", "WriteResult"]
