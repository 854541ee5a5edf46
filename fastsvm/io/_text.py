"""Text files, compressed or not, as runs of whole lines."""

import bz2
import codecs
import errno
import gzip
import io
import lzma
import os
import zipfile
import zlib
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from fastsvm.io._atomic import FilePath, atomic_write

_CHUNK_CHARACTERS = 1 << 18
_UNPACKING_ERRORS = (EOFError, OSError, RuntimeError, ValueError, lzma.LZMAError, zipfile.BadZipFile, zlib.error)

# UTF-32 comes first, as its little-endian mark begins with UTF-16's.
_ENCODINGS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}

# Files that were joined have byte order marks inside, and text from a web page has typographic spaces and signs.
_PLAIN = {"\ufeff": " ", "\xa0": " ", "\u2009": " ", "\u202f": " ", "\u3000": " ", "\u2212": "-"}


def read_chunks(path: FilePath) -> Generator[str, None, None]:
    """Whole lines, ended by "\\n". The compression and the encoding are told by the first bytes, not the name."""
    with ExitStack() as stack:
        file = stack.enter_context(open(os.fspath(path), "rb"))
        try:
            stream = stack.enter_context(_unpacked(file))
            head = stream.peek(4)
            encoding = next((name for mark, name in _ENCODINGS.items() if head.startswith(mark)), "utf-8")
            text = stack.enter_context(io.TextIOWrapper(stream, encoding, errors="replace"))
            while chunk := text.read(_CHUNK_CHARACTERS):
                chunk += text.readline()
                for typographic, plain in _PLAIN.items():
                    chunk = chunk.replace(typographic, plain)
                yield chunk
        except _UNPACKING_ERRORS as error:
            if getattr(error, "errno", None) not in (None, errno.EINVAL):  # the disk's fault, not the file's
                raise
            raise ValueError(f"{os.fspath(path)} cannot be decompressed: {error}.") from error


def _unpacked(file: io.BufferedReader) -> Any:
    head = file.peek(6)
    if head.startswith(b"\x1f\x8b"):
        return gzip.open(file)
    if head.startswith(b"BZh"):
        return bz2.open(file)
    if head.startswith(b"\xfd7zXZ"):
        return lzma.open(file)
    if head.startswith(b"PK\x03\x04"):
        archive = zipfile.ZipFile(file)
        names = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX/")]
        if len(names) != 1:
            raise zipfile.BadZipFile(f"it is a zip archive of {len(names)} files, so unpack the one to read")
        return archive.open(names[0])
    return file


@contextmanager
def compressed_write(path: FilePath) -> Iterator[Any]:
    """As `atomic_write`, and compressed if the name ends in .gz, .bz2 or .xz."""
    suffix = os.path.splitext(path)[1].lower()
    with atomic_write(path) as file, ExitStack() as stack:
        if suffix == ".gz":
            yield stack.enter_context(gzip.GzipFile("", "wb", compresslevel=6, fileobj=file, mtime=0))
        elif suffix == ".bz2":
            yield stack.enter_context(bz2.open(file, "wb"))
        elif suffix == ".xz":
            yield stack.enter_context(lzma.open(file, "wb"))
        else:
            yield file
