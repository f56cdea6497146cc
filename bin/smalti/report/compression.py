"""Compression of the plots that the page embeds, and decompresses when they are displayed."""

import base64
import zlib


def compress_text(text: str) -> str:
    """Return `text` as base64-encoded zlib data, the input of `decompressText` in page.js."""
    return base64.b64encode(zlib.compress(text.encode())).decode()
