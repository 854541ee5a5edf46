"""Text files, compressed or not, as runs of whole lines.

xopen is imported only where it is used, because it needs lzma and bz2, which some builds of Python lack.
"""

import io
import os
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import BinaryIO

import webencodings

from fastsvm.io._atomic import FilePath, atomic_write

LONGEST_LINE = 100_000_000  # characters, which is several million index:value pairs
_CHUNK_BYTES = 1 << 18
_LONGEST_WORD = 1 << 16


class LineError(ValueError):
    def __init__(self, line: int, cause: str) -> None:
        super().__init__(f"line {line}: {cause}")


@contextmanager
def naming(path: FilePath) -> Iterator[None]:
    """Put the file's name before any ValueError."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{os.fsdecode(path)}{',' if isinstance(error, LineError) else ':'} {error}") from error


@contextmanager
def read_text(path: FilePath) -> Iterator[Iterator[tuple[int, str]]]:
    """Runs of whole lines that end in "\\n", each with the number of its first line."""
    from xopen import xopen

    # xopen would trust a name's ending, and goes by the first bytes of a file that has no name.
    with (
        open(os.fspath(path), "rb") as file,
        open(file.fileno(), "rb", closefd=False) as nameless,
        xopen(nameless, "rb", threads=0) as stream,
        naming(path),
    ):
        yield _whole_lines(_decoded(stream))


def _decoded(stream: BinaryIO) -> Iterator[str]:
    decoder = io.IncrementalNewlineDecoder(webencodings.IncrementalDecoder("utf-8"), translate=True)
    try:
        while piece := stream.read(_CHUNK_BYTES):
            yield decoder.decode(piece)
    except Exception as error:  # each of xopen's back ends has a class of its own
        if isinstance(error, MemoryError) or getattr(error, "errno", None):  # the machine's fault, not the file's
            raise
        raise ValueError(f"it cannot be decompressed: {error}.") from error
    yield decoder.decode(b"", final=True)


def _whole_lines(pieces: Iterator[str]) -> Iterator[tuple[int, str]]:
    """A line that is too long is refused after the lines before it have been yielded."""
    unfinished = io.StringIO()
    line = 1
    for piece in pieces:
        head, newline, tail = piece.rpartition("\n")
        if unfinished.tell() + len(piece.partition("\n")[0]) > LONGEST_LINE:
            raise LineError(line, f"it is longer than the limit of {LONGEST_LINE:,} characters.")
        if newline:
            yield line, unfinished.getvalue() + head + newline
            unfinished = io.StringIO()
            line += piece.count("\n")
        elif len(piece) >= _LONGEST_WORD and ("\0" in piece or not (" " in piece or "\t" in piece)):
            cause = "with control characters" if "\0" in piece else "with no space between them"
            raise LineError(line, f"it has over {len(piece):,} characters {cause}, so this is not LIBSVM's text.")
        unfinished.write(tail)
    yield line, unfinished.getvalue()


def write_text(path: FilePath, pieces: Iterable[str]) -> None:
    """The file is written whole or not at all, and compressed if its name ends in .gz, .bz2 or .xz."""
    with atomic_write(path) as file:
        stream: AbstractContextManager[BinaryIO] = nullcontext(file)
        if (suffix := os.path.splitext(path)[1].lower()) in (".gz", ".bz2", ".xz"):
            from xopen import xopen

            stream = xopen(file, "wb", compresslevel=6, threads=0, format=suffix[1:])
        with stream as target:
            target.writelines(piece.encode() for piece in pieces)
