"""Files in which a row has a set of labels."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis.extra.numpy import array_shapes, arrays
from numpy.testing import assert_array_equal
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

from fastsvm.io import load_libsvm_data, save_libsvm_data

X = [[1, 0, 1], [0, 1, 0], [0, 0, 2], [0, 0, 0]]
Y = [[1, 0, 1], [0, 1, 0], [0, 0, 0], [1, 1, 0]]
TEXT = "0,2 1:1 3:1\n1 2:1\n 3:2\n0,1\n"


def read(path, text, **options):
    path.write_bytes(text.encode())
    return [each.toarray().tolist() for each in load_libsvm_data(path, multilabel=True, **options)]


@pytest.mark.parametrize(
    "text",
    [
        TEXT,
        "4 3 3\n" + TEXT,
        "\ufeff# made by hand\n\n4\t3\t3 # rows, features, labels\n" + TEXT.replace("\n", "\r\n"),
        "2, 0,2 1:1 3:1 # a, b\n+1.0\t2 : 1\n3 :2\n1,0# none",
        "0,2 0:1 2:1\n1 qid:7 1:1\n2:2\n0,1 \n\n",
    ],
)
def test_the_forms_that_people_have(text, tmp_path):
    assert read(tmp_path / "file", text) == [X, Y]


def test_a_line_of_counts_and_other_files_give_the_widths(tmp_path):
    found, labels = read(tmp_path / "first", "1 4 5\n1 0:1\n")
    assert (found, labels) == ([[1, 0, 0, 0]], [[0, 1, 0, 0, 0]])
    (tmp_path / "second").write_text("0 1:1\n")
    pairs = load_libsvm_data([tmp_path / "second", tmp_path / "first"], multilabel=True)
    assert [each.shape for pair in pairs for each in pair] == [(1, 4), (1, 5)] * 2


@pytest.mark.parametrize(
    "text, message",
    [
        ("1 1:1\n-1 1:1\n", "line 2: the labels '-1' must be whole numbers"),
        ("0,1.5 1:1\n", "line 1: the labels"),
        ("cat,dog 1:1\n", "line 1: the labels"),
        ("0,,1 1:1\n", "line 1"),
        ("0 1:1\n1,2 3\n", "line 2"),
        ("5 3 3\n" + TEXT, "counts 5 rows, but it has 4"),
        ("1 2 2\n0 3:1\n", "index 3 is beyond"),
    ],
)
def test_faults_are_named(text, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        read(tmp_path / "file", text)


@pytest.mark.parametrize("text", [TEXT, "4 3 3\n" + TEXT, "1 1:1\n 2:1\n"])
def test_without_the_option_the_error_names_it(text, tmp_path):
    (tmp_path / "file").write_text(text)
    with pytest.raises(ValueError, match="multilabel=True"):
        load_libsvm_data(tmp_path / "file")


@settings(derandomize=True, max_examples=60, deadline=None)
@given(arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=4)))
def test_what_is_saved_reads_back(tmp_path_factory, indicators):
    path, rows = tmp_path_factory.mktemp("files") / "file", indicators[::-1] * 2.5
    for zero_based, layout in ((False, np.asarray), (True, sp.csr_array)):
        save_libsvm_data(rows, layout(indicators), path, zero_based=zero_based, multilabel=True)
        found, labels = load_libsvm_data(path, multilabel=True, zero_based=zero_based)
        assert_array_equal(found.toarray(), rows)
        assert_array_equal(labels.toarray(), indicators)


def test_scikit_learn_reads_ours_and_we_read_its(tmp_path):
    save_libsvm_data(X, Y, tmp_path / "ours")
    assert load_svmlight_file(tmp_path / "ours", multilabel=True)[1] == [(0, 2), (1,), (), (0, 1)]
    dump_svmlight_file(X, Y, str(tmp_path / "theirs"), multilabel=True)
    assert read(tmp_path / "file", (tmp_path / "theirs").read_text()) == [X, Y]


def test_only_indicators_are_saved(tmp_path):
    with pytest.raises(ValueError, match="zeros and ones"):
        save_libsvm_data(X, X, tmp_path / "file")
