"""The judge is LIBSVM itself, from libsvm-official."""

import gzip

import numpy as np
import pytest
import scipy.sparse as sp
from libsvm import svmutil
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import fastsvm
from fastsvm import SVC, SVCCV, SVR, NuSVC, NuSVR, OneClassSVM, kernels
from fastsvm.io import load_libsvm_model, save_libsvm_model

random = np.random.default_rng(0)
X, TEST = random.normal(size=(2, 120, 5)) * (random.random((2, 120, 5)) < 0.7)
SMALL = (
    "svm_type c_svc\nkernel_type rbf\ngamma 0.5\nnr_class 2\ntotal_sv 2\nrho 0.25\nlabel 1 -1\nnr_sv 1 1\nSV\n"
    "1 1:0.5 3:-2 \n-1 2:1 \n"
)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "the.model"


def labelled(labels):
    """Noisy, so that some votes tie. LIBSVM meets the labels in the order given."""
    y = np.array(labels)[(X[:, : len(labels)] + np.random.default_rng(1).normal(size=(120, len(labels)))).argmax(1)]
    y[: len(labels)] = labels
    return y


def as_dicts(rows, first=1):
    return [{index: float(value) for index, value in enumerate(row, first) if value} for row in rows]


def libsvm_trains(path, y, rows, options):
    problem = svmutil.svm_problem(list(map(float, y)), rows, isKernel="-t 4" in options)
    svmutil.svm_save_model(str(path), svmutil.svm_train(problem, f"-q {options}"))


def libsvm_predicts(path, rows, options=""):
    model = svmutil.svm_load_model(str(path))
    if model.param.svm_type == 1:  # svm_predict overruns a buffer on multiclass nu_svc, which predicts as c_svc does
        model.param.svm_type = 0
    predicted, _, values = svmutil.svm_predict([], rows, model, f"-q {options}")
    return np.array(predicted), np.array(values)[:, np.argsort(model.get_labels())] if options else np.array(values)


@pytest.mark.parametrize("kernel", ["-t 0", "-t 1 -d 2 -r 1", "-t 2", "-t 3 -g 0.05 -r -0.5"])
@pytest.mark.parametrize(("number", "kind"), list(enumerate([SVC, NuSVC, OneClassSVM, SVR, NuSVR])))
def test_libsvms_models_predict_the_same_here_and_when_written_back(number, kind, kernel, path):
    libsvm_trains(path, labelled([3, -1, 2]), as_dicts(X), f"-s {number} {kernel}")
    expected, scores = libsvm_predicts(path, as_dicts(TEST))
    model = load_libsvm_model(path)
    assert type(model) is kind
    assert_allclose(model.predict(TEST), expected, atol=1e-9)
    assert_allclose(model.predict(sp.csr_array(TEST)), expected, atol=1e-9)
    save_libsvm_model(model, path)
    assert_allclose(libsvm_predicts(path, as_dicts(TEST))[1], scores, atol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("labels", [[1, -1], [0, 1], [5, 2], [1, 2, 3], [7, -2, 4, 0, 3], [4, 3, 2, 1]], ids=str)
def test_any_label_order_gives_libsvms_votes_and_probabilities(labels, path):
    libsvm_trains(path, labelled(labels), as_dicts(X), "-b 1 -c 100")
    votes, probabilities = libsvm_predicts(path, as_dicts(TEST))[0], libsvm_predicts(path, as_dicts(TEST), "-b 1")[1]
    imported = load_libsvm_model(path)
    fastsvm.save(imported, path)
    kept = fastsvm.load(path)
    save_libsvm_model(kept, path)
    for model in (imported, kept, load_libsvm_model(path)):
        assert model.classes_.tolist() == sorted(labels)
        assert_array_equal(model.predict(TEST), votes)
        assert_allclose(model.predict_proba(TEST), probabilities, atol=1e-9)


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ("svm_type c_svc\nnr_class 2\nrho 0\nlabel 1 -1\nnr_sv 0 0", -1),
        ("svm_type c_svc\nnr_class 2\nrho 0\nlabel -1 1\nnr_sv 0 0", 1),
        ("svm_type c_svc\nnr_class 3\nrho -1 1 -1\nlabel 8 9 7\nnr_sv 0 0 0", 8),
        ("svm_type one_class\nnr_class 2\nrho 0", -1),
    ],
)
def test_exact_ties_fall_as_in_libsvm(header, expected, path):
    path.write_text(f"{header}\nkernel_type linear\ntotal_sv 0\nSV\n")
    assert load_libsvm_model(path).predict([[1.0]]) == libsvm_predicts(path, [{1: 1.0}])[0] == expected


@pytest.mark.parametrize("zero_based", [False, True])
@pytest.mark.parametrize(
    ("model", "labels"),
    [
        (SVC(), [1, -1]),
        (SVC(kernel="poly", coef0=1.0), [True, False]),
        (SVC(multiclass="ovo", kernel="sigmoid", gamma=0.05), [9.0, 2.0, -4.0, 3.0]),
        (NuSVC(kernel=kernels.RBF(sigma=2.0)), [3, 2, 1]),
        (OneClassSVM(kernel=kernels.Linear(coef0=3.0)), [1]),
        (SVR(kernel="linear"), [1, 5]),
        (SVR(epsilon=9.0), [1, 5]),
        (NuSVR(), [1, 5]),
        (SVCCV(Cs=2, gammas=2, cv=2), [0, 1]),
    ],
)
def test_libsvm_predicts_the_same_from_our_models(model, labels, zero_based, path):
    model = clone(model).set_params(precision="float64").fit(sp.csr_array(X) if zero_based else X, labelled(labels))
    save_libsvm_model(model, path, zero_based=zero_based)
    assert_allclose(libsvm_predicts(path, as_dicts(TEST, 1 - zero_based))[0], model.predict(TEST), atol=1e-9)
    assert_allclose(load_libsvm_model(path, n_features=5).predict(TEST), model.predict(TEST), atol=1e-9)


@pytest.mark.parametrize("labels", [[1, 0], [4, 1, 2]])
def test_libsvm_gives_our_probabilities(labels, path):
    model = SVC(multiclass="ovo", probability=True, random_state=0).fit(X, labelled(labels))
    save_libsvm_model(model, path)
    assert_allclose(libsvm_predicts(path, as_dicts(TEST), "-b 1")[1], model.predict_proba(TEST), atol=0.005)


@pytest.mark.parametrize(("number", "key"), [(3, "probA"), (2, "prob_density_marks")])
def test_calibrations_that_only_libsvm_uses_are_written_back(number, key, path):
    def line():
        return next(list(map(float, row.split()[1:])) for row in path.read_text().splitlines() if row.startswith(key))

    libsvm_trains(path, X[:, 0], as_dicts(X), f"-s {number} -b 1")
    before = line()
    fastsvm.save(load_libsvm_model(path), path)
    save_libsvm_model(fastsvm.load(path), path)
    assert line() == before


def test_precomputed_kernels_in_both_directions(path):
    def with_serials(gram):
        return [{0: serial, **dict(enumerate(row, 1))} for serial, row in enumerate(gram.tolist(), 1)]

    y, gram, test = labelled([3, 1, 2]), X @ X.T, TEST @ X.T
    libsvm_trains(path, y, with_serials(gram), "-t 4")
    assert_array_equal(
        load_libsvm_model(path, n_features=120).predict(test), libsvm_predicts(path, with_serials(test))[0]
    )
    with pytest.raises(ValueError, match="n_features=10"):
        load_libsvm_model(path, n_features=10)
    model = SVC(kernel="precomputed", multiclass="ovo").fit(gram, y)
    save_libsvm_model(model, path)
    assert_array_equal(libsvm_predicts(path, with_serials(test))[0], model.predict(test))


@pytest.mark.parametrize("zero_based", [False, True])
def test_empty_edge_columns_do_not_shift_or_narrow_a_model(zero_based, path):
    model = SVR().fit(np.pad(X, [(0, 0), (1, 1)]), X[:, 0])
    save_libsvm_model(model, path, zero_based=zero_based)
    assert_array_equal(load_libsvm_model(path).support_vectors_, model.support_vectors_)


@pytest.mark.parametrize("first", [0, 1])
def test_a_model_is_written_back_with_its_own_index_base(first, path):
    libsvm_trains(path, X[:, 0], as_dicts(X, first), "-s 3")
    expected = libsvm_predicts(path, as_dicts(TEST, first))[0]
    fastsvm.save(load_libsvm_model(path), path)
    save_libsvm_model(fastsvm.load(path), path)
    assert_allclose(libsvm_predicts(path, as_dicts(TEST, first))[0], expected, atol=1e-9)


def test_width_and_index_base(path):
    path.write_text(SMALL)
    assert load_libsvm_model(path).n_features_in_ == 3
    with pytest.warns(UserWarning, match="neither index 0 nor index 5"):
        wider = load_libsvm_model(path, n_features=5)
    assert_allclose(wider.decision_function(TEST), libsvm_predicts(path, as_dicts(TEST))[1][:, 0], atol=1e-12)
    shifted = load_libsvm_model(path, zero_based=True).support_vectors_
    assert_array_equal(sp.csr_array(shifted).toarray(), [[0, 0, 1, 0], [0, 0.5, 0, -2]])
    with pytest.raises(ValueError, match="line 10: index 3 is beyond n_features=2"):
        load_libsvm_model(path, n_features=2)
    path.write_text(SMALL.replace("2:1", "0:1"))
    assert load_libsvm_model(path).n_features_in_ == 4
    with pytest.raises(ValueError, match="line 11: index 0"):
        load_libsvm_model(path, zero_based=False)


@pytest.mark.parametrize(
    "content",
    [
        SMALL.replace("\n", "\r\n").strip().encode(),
        SMALL.encode("utf-8-sig"),
        SMALL.encode("utf-16"),
        SMALL.replace(" ", "\t").replace("\n", "\n\n").replace("0.5", "5.0E-1").replace(":", ": ").encode(),
        gzip.compress(SMALL.encode()),
    ],
    ids=["crlf", "bom", "utf-16", "spacing", "gzip"],
)
def test_ordinary_spellings_read_the_same(content, path):
    path.write_bytes(content)
    expected = 1 - np.exp(-0.5 * 5.25) - 0.25
    assert_allclose(load_libsvm_model(path).decision_function([[0.5, 0, -2]]), [expected])


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("c_svc", "c_svm", "line 1: svm_type must be"),
        ("gamma 0.5\n", "", "no gamma line"),
        ("gamma 0.5", "gamma 0,5", "line 3: .*point"),
        ("gamma 0.5", "gamma -1", "gamma must be"),
        ("gamma 0.5", "gamma 1\ngamma 2", "line 4: gamma appears twice"),
        ("nr_class 2", "nr_class 1", "line 4: .*one label"),
        ("nr_class 2", "nr_class 2000000000", "line 10: expected"),
        ("total_sv 2", "total_sv 2000000000", "line 5: total_sv"),
        ("rho 0.25", "rho 0.25 1", "line 6: rho has 2 values"),
        ("rho 0.25", "rho nan", "line 6: .*finite"),
        ("label 1 -1", "label 1 1", "line 7: .*twice"),
        ("label 1 -1", "label 1 1.5", "line 7: .*whole"),
        ("nr_sv 1 1", "nr_sv 2 1", "line 8: nr_sv adds up to 3"),
        ("nr_sv 1 1", "nr_sv 3 -1", "line 8: nr_sv must be"),
        ("nr_sv 1 1", "nr_sv 1 1\nprobA 1", "no probB"),
        ("-1 2:1 \n", "", "total_sv does not match the 1"),
        ("-1 2:1", "2:1", "line 11: expected 1 coef"),
        ("-1 2:1", "-1 1 2:1", "line 11: expected 1 coef"),
        ("2:1", "2:1 2:3", "line 11: index 2 appears twice"),
        ("2:1", "-2:1", "line 11: .*negative"),
        ("2:1", "2:", "line 11"),
        (SMALL, "", "empty"),
        (SMALL, "1 1:0.5\n", "load_libsvm_data"),
        (SMALL, "solver_type L2R_LR\n", "starts with svm_type"),
        (SMALL, "PK\x03\x04", "zip archive"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(old, new, cause, path):
    path.write_text(SMALL.replace(old, new))
    with pytest.raises(ValueError, match=rf"the\.model.*{cause}"):
        load_libsvm_model(path)


@pytest.mark.parametrize(
    ("model", "labels", "fix"),
    [
        (SVC(multiclass="ovr"), [1, 2, 3], 'multiclass="ovo"'),
        (SVC(), ["a", "b"], "LabelEncoder"),
        (SVC(), [0, 2**31], "LabelEncoder"),
        (SVC(kernel="laplacian"), [0, 1], "precomputed"),
        (SVR(kernel=lambda A, B: A @ B.T), [0, 1], "precomputed"),
        (NuSVC(break_ties=True), [1, 2, 3], "break_ties=False"),
    ],
)
def test_what_the_format_cannot_hold_is_refused_with_the_fix(model, labels, fix, path):
    with pytest.raises(ValueError, match=fix):
        save_libsvm_model(model.fit(X, labelled(labels)), path)
    assert not path.exists()


@pytest.mark.parametrize("options", ["-t 2", "-t 0 -b 1", "-s 1"])
def test_a_model_of_one_label(options, tmp_path):
    rows = np.random.default_rng(0).random((9, 3))
    svmutil.svm_save_model(str(tmp_path / "theirs"), svmutil.svm_train([7] * 9, rows.tolist(), f"-q {options}"))
    fastsvm.save(load_libsvm_model(tmp_path / "theirs"), tmp_path / "ours")
    model = fastsvm.load(tmp_path / "ours")
    assert model.predict(rows).tolist() == [7] * 9 and model.decision_function(rows).shape == (9, 0)
    assert "-b 1" not in options or model.predict_proba(rows).tolist() == [[1]] * 9
    save_libsvm_model(model, tmp_path / "again")
    assert svmutil.svm_predict([], rows.tolist(), svmutil.svm_load_model(str(tmp_path / "again")), "-q")[0] == [7] * 9


def test_plus_one_is_written_before_minus_one(tmp_path):
    rows = np.random.default_rng(0).standard_normal((99, 3))
    model = SVC(probability=True, random_state=0).fit(rows, np.where(rows[:, 0] > 0.5, 1, -1))
    save_libsvm_model(model, tmp_path / "model")
    peer = svmutil.svm_load_model(str(tmp_path / "model"))
    assert peer.get_labels() == [1, -1]
    scores, probabilities = (svmutil.svm_predict([], rows.tolist(), peer, f"-q -b {b}")[2] for b in (0, 1))
    assert_allclose(np.ravel(scores), model.decision_function(rows), atol=1e-3)
    assert_allclose(probabilities, model.predict_proba(rows)[:, ::-1], atol=1e-2)
