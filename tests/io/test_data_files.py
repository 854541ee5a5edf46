"""LIBSVM data files. Python's float and scikit-learn's reader are the oracles."""

import bz2
import gzip
import importlib
import io
import lzma
import os
import re
import stat
import subprocess
import sys
import threading
import tracemalloc
import zipfile
from decimal import Decimal, localcontext

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from numpy.testing import assert_array_equal
from sklearn.datasets import load_svmlight_file
from sklearn.svm import SVC

from fastsvm.io import _files, load_libsvm_data, load_libsvm_model, save_libsvm_data
from fastsvm.io._data_scan import fault, scan
from fastsvm.io._files import atomic_write

zstd = importlib.import_module("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd")
fuzz = settings(deadline=None, derandomize=True, database=None, max_examples=150)
posix = pytest.mark.skipif(os.name != "posix", reason="needs links, pipes and permission bits")

CLEAN = "1 1:0.5 3:-2\n-1 2:0.001\n"


@pytest.fixture(scope="module")
def write(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")

    def write(content, name="rows"):
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return folder / name

    return write


def zipped():
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("rows", CLEAN)
    return buffer.getvalue()


PACKED = {
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "Zstandard": zstd.compress(CLEAN.encode(), options={zstd.CompressionParameter.checksum_flag: 1}),
}
SPELLINGS = {
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.strip(),
    **{name: ("\ufeff" + CLEAN).encode(name) for name in ("utf-8", "utf-16-le", "utf-16-be")},
    "Latin-1 comment": ("# é: 1\n" + CLEAN).encode("latin-1"),
    "numbers": "+1.\t01:.5 +3:-20E-1\n-1.0e+0 2:0.00100000000000000000000\n",
    "spaces": "  1  1: 0.5\t3 : -2 \n \t\n-1 2:1e-3\t\n\n",
    "comments": "#1 9:9\n1 1:0.5 3:-2# 4:4\n-1 2:0.001 # 0:1",
    "unsorted": "1 3:-2 1:0.5\n-1 2:0.001\n",
    "qid": "1 qid:7 1:0.5 3:-2\n-1 qid: q8 2:0.001\n",
    "from 0": "1 0:0.5 2:-2\n-1 1:0.001\n",
    "compressed UTF-16": gzip.compress(CLEAN.encode("utf-16")),
    **PACKED,
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_spellings_read_the_same(write, spelling):
    X, y = load_libsvm_data(write(SPELLINGS[spelling]))
    assert_array_equal(X.toarray(), [[0.5, 0, -2], [0, 0.001, 0]])
    assert_array_equal(X.indices, [0, 2, 1])
    assert_array_equal(y, [1, -1])


def test_scikit_learn_takes_the_result(write):
    X, y = load_libsvm_data(str(write(CLEAN + "-1\n")))
    assert (X.format, X.dtype, X.indices.dtype, X.indptr.dtype) == ("csr", np.float64, np.int32, np.int32)
    assert X.data.flags.writeable and y.flags.writeable
    assert_array_equal(SVC(C=100).fit(X, y).predict(X), [1, -1, -1])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("1 1:0,5", "'1:0,5' has a comma"),
        ("1 1:1 1:2", "index 1 appears twice"),
        ("1 2:1 1:1 02:2", "index 2 appears twice"),
        ("1 2:", "not followed by one value"),
        ("1 2: 3:4", "not followed by one value"),
        ("1 qid: 3:4", "not followed by one value"),
        ("1 2:1 7", "'7' is not an index:value pair"),
        ("1,0.5,0,-2", "CSV"),
        ("label;a;b", "CSV"),
        ("1\t0.5\t2", "CSV"),
        ("1,1:0.5,2:1", "CSV"),
        ("1 -3:1", "negative"),
        ("1 1.5:1", "not a whole number"),
        ("1 1000000000000000000:1", "too large"),
        pytest.param("1 " + "9" * 5000 + ":1", "too large", id="long index"),
        ("1 1:1e999", "too large for float64"),
        ("1 1:1e99999999999999999999999", "too large for float64"),
        ("1 1:nan", "missing or infinite"),
        ("-inf 1:1", "label '-inf' is missing or infinite"),
        ("1 1:1e", "not a number"),
        ("1 1:1_000", "not a number"),
        ("1 1:1.2.3", "not a number"),
        ("cat 1:1", "label 'cat' is not a number"),
        ("1:1 2:1", "label is missing"),
        ("1,2 1:1", "multilabel=True"),
        ("svm_type c_svc", "load_libsvm_model"),
        ("1 1:1\x00", "not text"),
        ("1 1:\u22122", "minus sign"),
        ("1\xa01:2", "no-break space"),
        ("\ufeff1 1:2", "byte order mark"),
    ],
)
def test_a_bad_line_is_named_with_its_cause(write, line, cause):
    with pytest.raises(ValueError, match=f"rows, line 5: .*{cause}"):
        load_libsvm_data(write(f"# title\r\n\r\n{CLEAN}{line}\n1 also bad\n"))


def test_lines_are_counted_across_chunks(write, monkeypatch):
    monkeypatch.setattr(_files, "_CHUNK_BYTES", 7)
    text = ("# a comment\n\n" + CLEAN).replace("\n", "\r\n") * 25
    assert_array_equal(load_libsvm_data(write(text))[0].toarray(), [[0.5, 0, -2], [0, 0.001, 0]] * 25)
    with pytest.raises(ValueError, match="line 101: index 2 appears twice"):
        load_libsvm_data(write(text + "1 2:1 2:1"))
    with pytest.raises(ValueError, match="line 102: index 9 is beyond n_features=5"):
        load_libsvm_data(write(text + "1\n1 9:1"), n_features=5)
    X, _ = load_libsvm_data(write(text + "1 5000000000:7 1:1"))
    assert X.shape == (51, 5_000_000_000)
    assert_array_equal(X.indices, [0, 2, 1] * 25 + [0, 4_999_999_999])


@pytest.mark.parametrize("content", [b"", b"\n\n", b"# nothing\n", gzip.compress(b"")], ids=range(4))
def test_a_file_without_rows_is_refused(write, content):
    with pytest.raises(ValueError, match="rows holds no rows"):
        load_libsvm_data(write(content))


@pytest.mark.parametrize("kind", PACKED)
def test_a_damaged_archive_is_refused_or_read_rightly(write, kind):
    whole = PACKED[kind]
    with pytest.raises(ValueError, match="rows: it cannot be decompressed"):
        load_libsvm_data(write(whole[:-6]))
    for place in range(len(whole)):
        path = write(whole[:place] + bytes([whole[place] ^ 0x81]) + whole[place + 1 :])
        try:
            X, _ = load_libsvm_data(path)
        except ValueError as error:
            assert str(path) in str(error)
        else:
            assert_array_equal(X.data, [0.5, -2, 0.001])


@pytest.mark.parametrize("chunk_bytes", [7, 1 << 18])
@pytest.mark.parametrize("kind", PACKED)
def test_an_archive_of_several_streams_gives_all_its_rows_or_is_refused(write, kind, chunk_bytes, monkeypatch):
    monkeypatch.setattr(_files, "_CHUNK_BYTES", chunk_bytes)
    one = PACKED[kind]
    for padding in [b""] if kind == "Zstandard" else [b"", bytes(4), bytes(512)]:
        assert len(load_libsvm_data(write((one + padding) * 3))[1]) == 6
    for second in [b"1 1:1\n", *(one[:length] for length in range(1, len(one)))]:
        with pytest.raises(ValueError, match="rows: it cannot be decompressed"):
            load_libsvm_data(write(one + second))
    for place in range(len(one)):
        path = write(one + one[:place] + bytes([one[place] ^ 0x81]) + one[place + 1 :])
        try:
            X, _ = load_libsvm_data(path)
        except ValueError as error:
            assert str(path) in str(error)
        else:
            assert_array_equal(X.data, [0.5, -2, 0.001] * 2)


@pytest.mark.parametrize("name", ["rows.gz", "rows.bz2", "rows.xz"])
def test_the_name_of_a_file_does_not_decide_how_it_is_read(write, name):
    for content in (CLEAN, *PACKED.values()):
        assert_array_equal(load_libsvm_data(write(content, name))[0].data, [0.5, -2, 0.001])


@pytest.mark.parametrize("reader", [load_libsvm_data, load_libsvm_model])
@pytest.mark.parametrize("content", [zipped(), CLEAN.encode("utf-32"), CLEAN.encode("utf-16-le")], ids=range(3))
def test_other_archives_and_encodings_are_refused_with_what_is_expected(write, reader, content):
    with pytest.raises(ValueError, match=r"rows, line 1: .*UTF-16 with a byte order mark.*extract a zip"):
        reader(write(content))


@pytest.mark.slow
def test_a_python_without_lzma_and_bz2_imports_and_writes_plain_files(tmp_path):
    script = """
import sys
sys.modules.update(_lzma=None, _bz2=None)
sys.modules.pop("lzma", None), sys.modules.pop("bz2", None)
import fastsvm
fastsvm.io.save_libsvm_data([[2]], [1], sys.argv[1])
fastsvm.io.load_libsvm_data(sys.argv[1])
"""
    done = subprocess.run([sys.executable, "-c", script, tmp_path / "rows"], capture_output=True, text=True)
    assert (tmp_path / "rows").read_text() == "1 1:2\n"
    assert re.search("ModuleNotFoundError.*(_bz2|_lzma)", done.stderr)


def test_width_and_index_base(write):
    path = write(CLEAN)
    assert_array_equal(load_libsvm_data(path, zero_based=True)[0].toarray()[0], [0, 0.5, 0, -2])
    assert_array_equal(load_libsvm_data(path, n_features=4, zero_based=False)[0].toarray()[0], [0.5, 0, -2, 0])
    with pytest.raises(ValueError, match="line 1: index 3 is beyond n_features=3"):
        load_libsvm_data(path, n_features=3, zero_based=True)
    with pytest.raises(ValueError, match="line 3: index 0 appears"):
        load_libsvm_data(write(CLEAN + "1 0:1"), zero_based=False)
    assert load_libsvm_data(write("1\n2\n"))[0].shape == (2, 1)


@pytest.mark.filterwarnings("error")
def test_a_width_that_fits_either_base_is_not_guessed_in_silence(write):
    load_libsvm_data(write(CLEAN), n_features=3)
    load_libsvm_data(write(CLEAN + "1 0:1"), n_features=9)
    with pytest.warns(UserWarning, match="neither index 0 nor index 4.*zero_based"):
        load_libsvm_data(write(CLEAN), n_features=4)


def test_a_list_of_files_shares_width_and_base(write):
    paths = [write("1 1:5 4:6", "train"), write("2 0:7", "test")]
    (train, _), (test, labels) = load_libsvm_data(paths)
    assert_array_equal(sp.vstack([train, test]).toarray(), [[0, 5, 0, 0, 6], [7, 0, 0, 0, 0]])
    assert_array_equal(labels, [2])
    assert len(load_libsvm_data(paths[:1])) == 1
    with pytest.raises(ValueError, match=r"train, line 1: index 4 is beyond .*a 0 appears in .*test, line 1"):
        load_libsvm_data(paths, n_features=4)


@pytest.mark.parametrize("option", [{"n_features": 0}, {"n_features": 3.5}, {"zero_based": "no"}, {"zero_based": None}])
def test_bad_options_are_named(write, option):
    with pytest.raises(ValueError, match=f"{next(iter(option))} must be"):
        load_libsvm_data(write(CLEAN), **option)


def test_what_is_not_a_path(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        load_libsvm_data(tmp_path / "absent")
    with pytest.raises(TypeError, match="a file's name"):
        load_libsvm_data(io.StringIO(CLEAN))
    with pytest.raises(TypeError, match=r"\(X, y, path\)"):
        save_libsvm_data(tmp_path / "rows", [[1]], [1])


def assert_rounds_as_python(texts):
    rows = scan("\n".join(f"{text} 1:{text}" for text in texts))
    expected = np.array([float(text) for text in texts]).view(np.int64)
    assert_array_equal(rows.X.data.view(np.int64), expected)
    assert_array_equal(rows.labels.view(np.int64), expected)


def test_floats_are_correctly_rounded():
    rng = np.random.default_rng(0)
    anywhere = rng.integers(0, 0x7FE0 << 48, 3000).view(np.float64)
    floats = np.concatenate([anywhere, rng.normal(size=3000), rng.uniform(2**52, 2**60, 1000)]).tolist()
    texts = [format(value, form) for value in floats for form in ("", ".6g", ".16g", ".17g", ".18e", ".25e")]
    with localcontext(prec=800):
        ties = [(Decimal(value) + Decimal(np.nextafter(value, np.inf))) / 2 for value in floats]
        texts += [format(tie, form) for tie in ties for form in ("e", ".17e", ".18e", ".30e")]
    assert_rounds_as_python([*texts, "-0", "0e999", "1e-999", "5e-324", "1e23", "0." + "0" * 400 + "1e400"])


@fuzz
@given(
    st.sampled_from(["", "+", "-"]),
    st.text("0123456789", min_size=1, max_size=40),
    st.integers(0, 40),
    st.integers(-350, 260),
)
def test_fuzz_numbers(sign, digits, point, power):
    assert_rounds_as_python([sign + digits, f"{sign}{digits[:point]}.{digits[point:]}e{power}"])


PIECES = [*"0123 \t:.-+e#,é\x00", " 1:2", " 3:.5", " 2:-1e3", " qid:", "e999", "9" * 9]


@settings(fuzz, max_examples=1000)
@given(st.sampled_from(["", "1", "1 "]), st.lists(st.sampled_from(PIECES), max_size=8))
def test_fuzz_the_scanner_refuses_just_what_has_a_cause(label, pieces):
    line = label + "".join(pieces)
    assert (scan(line) is None) == (fault(line) is not None)


@fuzz
@given(st.sampled_from(list(SPELLINGS.values())), st.integers(0, 40), st.integers(0, 3), st.binary(max_size=4))
def test_fuzz_damage_gives_a_valid_matrix_or_names_the_file(write, content, place, cut, patch):
    content = content.encode() if isinstance(content, str) else content
    path = write(content[:place] + patch + content[place + cut :])
    try:
        X, y = load_libsvm_data(path)
    except ValueError as error:
        assert str(path) in str(error) and "\n" not in str(error)
    else:
        X.check_format(full_check=True)
        assert X.has_canonical_format and np.isfinite(X.data).all() and y.shape == X.shape[:1]


finite = st.floats(allow_nan=False, allow_infinity=False)
matrices = arrays(np.float64, array_shapes(min_dims=2, max_dims=2), elements=finite, fill=st.just(0.0))


@fuzz
@given(matrices, finite, st.booleans(), st.sampled_from([np.asarray, sp.csr_array, sp.coo_matrix]))
def test_fuzz_round_trip(write, X, label, zero_based, container):
    path, y = write(""), np.linspace(label, 0, len(X))
    save_libsvm_data(container(X), y, path, zero_based=zero_based)
    for read, labels in (load_libsvm_data(path), load_svmlight_file(path)):
        assert_array_equal(read.toarray(), X, strict=True)
        assert_array_equal(labels, y)


@pytest.mark.parametrize(
    ("suffix", "unpack"),
    [
        ("", bytes),
        (".gz", gzip.decompress),
        (".bz2", bz2.decompress),
        (".xz", lzma.decompress),
        (".zst", zstd.decompress),
    ],
)
def test_the_text_that_is_written(tmp_path, suffix, unpack):
    save_libsvm_data(pd.DataFrame([[0.5, 0, -2], [0, 0.001, 0]]), pd.Series([1, -1]), tmp_path / f"rows{suffix}")
    assert unpack((tmp_path / f"rows{suffix}").read_bytes()).decode() == CLEAN


def test_saving_sums_duplicates_and_leaves_the_input_alone(tmp_path):
    X = sp.csr_matrix((np.array([1.0, 0.0, 2.0]), np.array([1, 0, 1]), np.array([0, 3])), shape=(1, 2))
    save_libsvm_data(X, [True], tmp_path / "rows")
    assert (tmp_path / "rows").read_text() == "1 2:3\n"
    assert_array_equal(X.data, [1, 0, 2])


@pytest.mark.parametrize(
    ("X", "y", "cause"),
    [
        ([[np.nan]], [1], "NaN"),
        ([[1]], [np.inf], "infinity"),
        ([[1]], ["cat"], "numeric labels"),
        ([[1]], pd.Series(["7"]), "numeric labels"),
        ([[1]], [2**53 + 1], "too large"),
        ([[1]], [1, 2], "2 labels"),
        ([[1]], [[1, 2]], "zeros and ones"),
    ],
)
def test_what_cannot_be_saved_leaves_the_old_file(write, X, y, cause):
    path = write(CLEAN)
    with pytest.raises(ValueError, match=cause):
        save_libsvm_data(X, y, path)
    assert path.read_text() == CLEAN


def test_a_large_file_round_trips_in_proportionate_memory(tmp_path):
    X = np.random.default_rng(0).normal(size=(20_000, 25)).astype(np.float32)
    save_libsvm_data(X, np.arange(len(X)), tmp_path / "rows")
    scan(CLEAN)  # compiled before memory is traced
    tracemalloc.start()
    read, y = load_libsvm_data(tmp_path / "rows")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_array_equal(read.toarray(), X)
    assert_array_equal(y, np.arange(len(X)))
    assert peak < 1.6 * (read.data.nbytes + read.indices.nbytes)


def test_an_interrupted_write_leaves_only_the_old_file(tmp_path):
    (tmp_path / "file").write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic_write(tmp_path / "file") as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
    with pytest.raises(FileNotFoundError, match="wanted"):
        save_libsvm_data([[1]], [1], tmp_path / "absent" / "wanted")


@posix
def test_writing_keeps_links_and_permissions(tmp_path):
    (tmp_path / "file").touch(0o600)
    (tmp_path / "link").symlink_to("file")
    save_libsvm_data([[2]], [1], tmp_path / "link")
    assert (tmp_path / "link").is_symlink() and (tmp_path / "file").read_text() == "1 1:2\n"
    assert stat.S_IMODE((tmp_path / "file").stat().st_mode) == 0o600


@posix
def test_a_pipe_is_written_and_read(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    writer = threading.Thread(target=save_libsvm_data, args=([[0, 2]], [1], tmp_path / "pipe"), daemon=True)
    writer.start()
    assert_array_equal(load_libsvm_data(tmp_path / "pipe")[0].toarray(), [[0, 2]])
    writer.join()


@pytest.mark.parametrize("reader", [load_libsvm_data, load_libsvm_model])
@pytest.mark.parametrize("filling", [b"\0", b"\0 ", b"\xff", b"1,"])
def test_a_file_with_no_lines_is_refused_at_its_start(reader, filling, tmp_path):
    (tmp_path / "rows").write_bytes(gzip.compress(filling * 2**24, 1))
    tracemalloc.start()
    with pytest.raises(ValueError, match=r"rows, line 1: .*not LIBSVM's text"):
        reader(tmp_path / "rows")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**23


def test_a_line_may_be_long_but_has_a_limit(write, monkeypatch):
    path = write(CLEAN + "1 " + " ".join(f"{index}:1" for index in range(1, 100_001)))
    assert load_libsvm_data(path)[0].sum(axis=1)[2] == 100_000
    monkeypatch.setattr(_files, "LONGEST_LINE", 600_000)
    with pytest.raises(ValueError, match=r"line 3: .*limit of 600,000 characters"):
        load_libsvm_data(path)
