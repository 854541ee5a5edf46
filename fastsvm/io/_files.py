"""Opening files. Text is read as runs of whole lines, compressed or not, and a failed write leaves what was there.

xopen, lzma and bz2 are imported only where they are used, because some builds of Python lack the last two.
"""

import errno
import io
import os
import secrets
import shutil
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from functools import partial
from typing import Any, BinaryIO, TypeAlias

import webencodings

FilePath: TypeAlias = str | os.PathLike[str]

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
    with open(os.fspath(path), "rb") as file, naming(path), closing(_unpacked(file)) as pieces:
        yield _whole_lines(_decoded(pieces))


def _unpacked(file: BinaryIO) -> Generator[bytes, None, None]:
    import bz2
    import lzma

    from xopen import xopen

    # xopen would trust a name's ending, and goes by the first bytes of a file that has no name.
    with open(file.fileno(), "rb", closefd=False) as nameless, xopen(nameless, "rb", threads=0) as stream:
        # Python's readers of these two take a stream that they cannot begin for the end of the file.
        if isinstance(stream, bz2.BZ2File):
            yield from _every_stream(nameless, bz2.BZ2Decompressor)
        elif isinstance(stream, lzma.LZMAFile):
            yield from _every_stream(nameless, partial(lzma.LZMADecompressor, lzma.FORMAT_XZ))
        else:
            yield from iter(partial(stream.read, _CHUNK_BYTES), b"")


def _every_stream(file: BinaryIO, new_decompressor: Callable[[], Any]) -> Iterator[bytes]:
    """Only zeros, which are padding, may lie between the streams or after them."""
    decompressor = None
    for packed in iter(partial(file.read, _CHUNK_BYTES), b""):
        while decompressor or (packed := packed.lstrip(b"\0")):
            decompressor = decompressor or new_decompressor()
            yield decompressor.decompress(packed, _CHUNK_BYTES)
            packed = b""
            if decompressor.eof:
                packed, decompressor = decompressor.unused_data, None
            elif decompressor.needs_input:
                break
    if decompressor:
        raise EOFError("it ends in the middle of a stream")


def _decoded(pieces: Iterator[bytes]) -> Iterator[str]:
    decoder = io.IncrementalNewlineDecoder(webencodings.IncrementalDecoder("utf-8"), translate=True)
    try:
        yield from map(decoder.decode, pieces)
    except Exception as error:  # each of xopen's back ends has a class of its own
        if isinstance(error, MemoryError | ImportError) or getattr(error, "errno", None):  # not the file's fault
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
    """The file is written whole or not at all, and compressed if its name ends in .gz, .bz2, .xz or .zst."""
    with atomic_write(path) as file:
        stream: AbstractContextManager[BinaryIO] = nullcontext(file)
        if (suffix := os.path.splitext(path)[1].lower()) in (".gz", ".bz2", ".xz", ".zst"):
            from xopen import xopen

            stream = xopen(file, "wb", compresslevel=6, threads=0, format=suffix[1:])
        with stream as target:
            target.writelines(piece.encode() for piece in pieces)


@contextmanager
def atomic_write(path: FilePath) -> Iterator[BinaryIO]:
    """A binary file that takes the place of `path` only if the block ends without an error.

    As with `open`, a link is followed, and an existing file keeps its permissions or is refused if read-only.
    """
    path = os.fspath(path)
    if not os.path.basename(path) or (os.path.exists(path) and not os.path.isfile(path)):
        with open(path, "wb") as stream:  # a pipe or a device cannot be replaced; a folder raises
            yield stream
        return
    target = os.path.realpath(path)
    if os.path.exists(target) and not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path)
    temporary = os.path.join(os.path.dirname(target), f".fastsvm-{secrets.token_hex(8)}.tmp")
    try:
        with open(temporary, "xb") as file:
            with suppress(OSError):  # a new file, or a file system without permissions
                shutil.copymode(target, temporary)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, target)
    except OSError as error:
        if error.filename == temporary:
            raise OSError(error.errno, error.strerror, path) from None
        raise
    finally:
        with suppress(OSError):
            os.unlink(temporary)
