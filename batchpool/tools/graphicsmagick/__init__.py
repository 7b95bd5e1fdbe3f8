"""Identify, convert and shrink images with GraphicsMagick."""

from batchpool.tools.graphicsmagick._client import GraphicsMagick
from batchpool.tools.graphicsmagick._images import ConvertResult, GraphicsMagickError, ImageInfo

__all__ = ["ConvertResult", "GraphicsMagick", "GraphicsMagickError", "ImageInfo"]
