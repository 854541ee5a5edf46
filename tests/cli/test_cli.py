import os
import pickle
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from libsvm import svmutil
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import dump_svmlight_file, make_circles
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.preprocessing import MinMaxScaler

import fastsvm
from fastsvm._cli import main
from fastsvm.io import save_libsvm_data, save_libsvm_model

random = np.random.default_rng(0)
X, TEST = random.normal(size=(2, 100, 4))
y, TEST_Y = (np.where(rows[:, 0] + rows[:, 1] ** 2 + random.normal(size=100) / 2 > 1, 1, -1) for rows in (X, TEST))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_libsvm_data(X, y, "train")
    save_libsvm_data(TEST, TEST_Y, "test")


@pytest.fixture
def run(capsys):
    def succeed(line):
        status, printed = main(line.split()), capsys.readouterr()
        assert status == 0, printed.err
        return printed

    return succeed


def libsvm_predicts(options, train="train", test="test"):
    labels, rows = svmutil.svm_read_problem(train)
    model = svmutil.svm_train(svmutil.svm_problem(labels, rows, isKernel="-t 4" in options), f"-q {options}")
    return svmutil.svm_predict(*svmutil.svm_read_problem(test), model, "-q")[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        "",
        "-s 0 -t 2 -g 0.5 -c 10 -m 50 -h 0",
        "-t 0 -w1 5 -w-1 0.5",
        "-t 1 -d 2 -r 1 -g 0 -w+1 3",
        "-s 1 -n 0.3",
        "-s 2 -n 0.2",
        "-s 3 -p 0.3 -t 3 -g 0.05 -r -1e-1",
        "-s 4 -n 0.7 -c 3",
    ],
)
def test_svm_trains_letters_give_its_predictions(options, run):
    assert run(f"train -q -e 1e-7 {options} train") == ("", "")
    run("predict test train.model out")
    assert_allclose(np.loadtxt("out"), libsvm_predicts(f"-e 1e-7 {options}"), atol=1e-4)


def test_long_options_reach_the_estimator(run):
    run("train --type nu-svc --kernel laplacian --degree 2 --gamma scale --coef0 0.5 --nu 0.4 --cache-size 9 "
        "--tol 0.01 --weight -1:2 --probability --seed 7 --jobs 1 --multiclass ovr train model")  # fmt: skip
    expected = fastsvm.NuSVC(kernel="laplacian", degree=2, coef0=0.5, nu=0.4, cache_size=9, tol=0.01, n_jobs=1)
    expected.set_params(class_weight={-1: 2, 1: 1}, probability=True, random_state=7, multiclass="ovr")
    assert fastsvm.load("model").get_params() == expected.get_params()


def test_scores_are_printed_in_svm_predicts_words(run):
    trained = run("train train model --test test").out
    correct = np.count_nonzero(fastsvm.load("model").predict(TEST) == TEST_Y)
    line = f"Accuracy = {correct}% ({correct}/100) (classification)\n"
    assert run("predict test model").out == line
    assert trained.endswith(line)
    run("train -s 3 train model")
    error = np.mean((fastsvm.load("model").predict(TEST) - TEST_Y) ** 2)
    assert f"Mean squared error = {error:g} (regression)" in run("predict test model").out


@pytest.mark.parametrize("width", [2, 7])
@pytest.mark.parametrize("options", ["-s 3 -t 2", "-s 3 -t 1"])
def test_fewer_or_more_columns_work_as_in_libsvm(options, width, run):
    save_libsvm_data(np.hstack([TEST, X])[:, :width], TEST_Y, "test")
    run(f"train -e 1e-7 {options} train model")
    run("predict test model out")
    assert_allclose(np.loadtxt("out"), libsvm_predicts(f"-e 1e-7 {options}"), atol=1e-4)


def test_the_index_base_is_the_training_files(run, capsys):
    test = TEST * [0, 1, 1, 1]
    save_libsvm_data(test, TEST_Y, "test", zero_based=True)
    Path("test").write_text(Path("test").read_text().replace(" 0:0", ""))
    save_libsvm_data(X, y, "from-0", zero_based=True)
    run("train from-0 model")
    fastsvm.save(fastsvm.load("model"), "model")
    run("predict test model out")
    assert_array_equal(np.loadtxt("out"), fastsvm.load("model").predict(test))
    run("train train model")
    assert main(["predict", "from-0", "model"]) == 1
    assert "--zero-based" in capsys.readouterr().err


@pytest.mark.parametrize("width", [3, 4, 6])
def test_the_scaling_is_stored_and_applied(width, run):
    raw, test = X * [1, 1e3, 1e-3, 1] + 50, np.hstack([TEST * [1, 1e3, 1e-3, 1] + 50, X])[:, :width]
    save_libsvm_data(raw, y, "train")
    save_libsvm_data(test, TEST_Y, "test")
    run("train -s 3 -e 1e-7 --scale train model")
    run("predict test model out")
    scaler, test = MinMaxScaler((-1, 1)).fit(raw), np.pad(test, [(0, 0), (0, 1)])[:, :4]
    expected = fastsvm.SVR(gamma="auto", tol=1e-7).fit(scaler.transform(raw), y).predict(scaler.transform(test))
    assert_allclose(np.loadtxt("out"), expected, atol=1e-5)
    fastsvm.save(fastsvm.load("model"), "copy")
    assert_allclose(fastsvm.load("copy").predict(test), expected, atol=1e-5)


def test_scaling_keeps_sparse_data_sparse(run):
    save_libsvm_data(sp.random(100, 5000, 0.002, "csr", random_state=0) * 90, y, "train")
    run("train --scale train model")
    vectors = fastsvm.load("model")[-1].support_vectors_
    assert sp.issparse(vectors)
    assert vectors.max() == pytest.approx(1)


def test_probabilities_are_written_as_svm_predict_does(run):
    run("train -b 1 train model")
    run("predict -b 1 test model out")
    model = fastsvm.load("model")
    assert Path("out").read_text().startswith("labels 1 -1\n")
    assert_allclose(
        np.loadtxt("out", skiprows=1), np.column_stack([model.predict(TEST), model.predict_proba(TEST)[:, ::-1]])
    )


def test_predict_takes_libsvms_own_models(run):
    model = svmutil.svm_train(*svmutil.svm_read_problem("train"), "-q -b 1")
    svmutil.svm_save_model("model", model)
    save_libsvm_data(np.hstack([TEST, X[:, :1]]), TEST_Y, "test")
    labels, _, probabilities = svmutil.svm_predict(*svmutil.svm_read_problem("test"), model, "-q -b 1")
    run("predict -b 1 test model out")
    assert Path("out").read_text().startswith("labels 1 -1\n")
    assert_allclose(np.loadtxt("out", skiprows=1), np.column_stack([labels, probabilities]), atol=1e-6)


@pytest.mark.parametrize("rows", [np.arange(100), np.arange(99, 0, -2)], ids=["all", "some, out of order"])
def test_precomputed_kernel_files(rows, run):
    for name, points, labels in (("train", X, y), ("test", TEST, TEST_Y)):
        table = np.column_stack([np.arange(1, 101), points @ X.T])
        chosen = rows if name == "train" else slice(None)
        save_libsvm_data(table[chosen], labels[chosen], name, zero_based=True)
    run("train -t 4 -e 1e-7 train model")
    run("predict test model out")
    expected = fastsvm.SVC(kernel="linear", tol=1e-7).fit(X[rows], y[rows]).predict(TEST)
    assert_array_equal(np.loadtxt("out"), expected)


def test_a_column_of_numbers_is_not_scored_in_silence(run):
    run("train train model")
    Path("column").write_text("1\n-1\n1\n")
    assert "all zeros" in run("predict column model").err


def test_tune_prints_the_epsilon_that_it_chose(run):
    printed = run("tune -s 3 -c 1 -g 1 -v 2 train model").out
    assert f"epsilon={fastsvm.load('model').best_estimator_.epsilon}" in printed


def test_cross_validation_prints_a_score_and_saves_nothing(run):
    folds = StratifiedKFold(4, shuffle=True, random_state=0)
    correct = np.count_nonzero(cross_val_predict(fastsvm.SVC(gamma="auto"), X, y, cv=folds) == y)
    assert run("train -q -v 4 train").out == f"Cross Validation Accuracy = {correct}%\n"
    assert "Cross Validation Mean squared error = " in run("train -s 3 --scale -v 4 train").out
    assert sorted(os.listdir()) == ["test", "train"]


def test_tune_finds_the_kernel_and_saves_the_model(run):
    points, labels = make_circles(200, noise=0.05, factor=0.5, random_state=0)
    save_libsvm_data(points[:100] * [1000, 1], labels[:100], "train")
    save_libsvm_data(points[100:] * [1000, 1], labels[100:], "test")
    printed = run("tune --scale train model --test test").out
    assert "kernel=rbf" in printed
    assert "Accuracy = 100%" in printed
    assert "Accuracy = 100%" in run("predict test model").out
    run("tune -s 3 -t 2 -c 1,10 -g 0.5 -v 3 --scoring neg_mean_absolute_error train model")
    search = fastsvm.load("model")
    fixed = {"epsilon": search.best_estimator_.epsilon, "gamma": 0.5, "kernel": "rbf"}
    assert search.cv_results_["params"] == [{"C": C} | fixed for C in (1, 10)]


def test_a_warning_is_one_line(run):
    assert run("train -w7 2 train").err == "fastsvm: warning: No row has the label 7, so its weight is ignored.\n"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("", "required"),
        ("train", "required"),
        ("train -t 9 train", "rbf"),
        ("train -c -1 train", "C must be"),
        ("train -c x train", "--cost"),
        ("train -v 1 train", "at least 2"),
        ("train -w1", "weight"),
        ("train -s 1 -n 1 train", "infeasible"),
        ("train -t 4 train", "0:n"),
        ("train absent", "absent: No such file"),
        ("train table", "table, line 1.*CSV"),
        ("train fractions", "-s 3"),
        ("train train absent/model", "no such folder"),
        ("train train train", "overwritten"),
        ("tune train test", "--test"),
        ("tune -s 2 train", "c-svc"),
        ("tune --scoring best train", "scoring"),
        ("predict test cut", "cut.*damaged"),
        ("predict model test", "data, and not a model"),
        ("predict test model test", "overwritten"),
        ("predict -b 1 test model", "-b 1"),
    ],
)
def test_an_error_is_one_line_and_changes_no_file(line, cause, run, capsys):
    run("train train model")
    Path("cut").write_bytes(Path("model").read_bytes()[:-9])
    Path("table").write_text("1,2,3\n")
    Path("fractions").write_text("0.5 1:1\n1 1:2\n")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert main(line.split()) != 0
    assert re.fullmatch(f"fastsvm: error: .*{cause}.*\n", capsys.readouterr().err)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_the_demo_scores_both_libraries(run):
    printed = run("demo --rows 400").out
    ours, theirs = (
        float(re.search(rf"^{name} .* s +([\d.]+)%", printed, re.M)[1]) for name in ("fastsvm", "scikit-learn")
    )
    assert "Compiling" in printed
    assert ours == pytest.approx(theirs, abs=1)


@pytest.mark.slow
def test_python_dash_m_passes_on_the_exit_status():
    environment = os.environ | {"PYTHONPATH": str(Path(fastsvm.__file__).parent.parent)}
    done = subprocess.run([sys.executable, "-m", "fastsvm", "train", "absent"], capture_output=True, env=environment)
    assert (done.returncode, done.stderr.count(b"\n")) == (1, 1)


def test_scaling_takes_no_memory_for_features_that_are_unused(run):
    for name, columns in {"wide": [0, 5, 2**33, 2**40], "narrow": [0, 5, 30, 40]}.items():
        for part, rows, labels in (("train", X, y), ("test", TEST, TEST_Y)):
            matrix = sp.csr_array((rows.ravel(), np.tile(columns, 100), np.arange(101) * 4), (100, columns[-1] + 1))
            save_libsvm_data(matrix, labels, f"{name}.{part}")
        run(f"train -g 1 --scale {name}.train model")
        run(f"predict {name}.test model {name}.out")
    assert Path("wide.out").read_text() == Path("narrow.out").read_text()
    assert set(Path("wide.out").read_text().split()) == {"1", "-1"}


def test_tune_follows_the_unit_of_the_targets(run):
    save_libsvm_data(X, X[:, 0] / 1e4, "small")
    assert float(run("tune -s 3 -t linear small model").out.split("r2 ")[1].split()[0]) > 0.98


def test_a_libsvm_model_of_one_label_predicts_it(run):
    svmutil.svm_save_model("model", svmutil.svm_train([7] * 100, X.tolist(), "-q -b 1"))
    save_libsvm_data(TEST, TEST_Y, "test", zero_based=True)
    run("predict test model out")
    assert Path("out").read_text() == "7\n" * 100


@pytest.mark.parametrize(
    "options, model",
    [
        ("-s linear-svc --penalty l1 -c 0.1 -w1 2", fastsvm.LinearSVC("l1", C=0.1, class_weight={1: 2})),
        (
            "-s linear-svc --loss hinge --intercept-scaling inf",
            fastsvm.LinearSVC(loss="hinge", intercept_scaling=np.inf),
        ),
        ("-s linear-svr -t 0 -p 0.2", fastsvm.LinearSVR(epsilon=0.2)),
    ],
)
def test_the_linear_types(run, options, model):
    assert "nonzero weights" in run(f"train {options} train model").out
    save_libsvm_data(np.column_stack([TEST, TEST_Y]), TEST_Y, "wider")
    run("predict wider model output")
    assert_allclose(np.loadtxt("output"), model.fit(X, y).predict(TEST), atol=1e-6)


@pytest.mark.parametrize("kind, model", [("local-svc", fastsvm.LocalSVC), ("local-svr", fastsvm.LocalSVR)])
def test_the_local_types(run, kind, model):
    rows, labels = np.tile(X, (8, 1)) + np.linspace(0, 0.1, 8 * len(X))[:, None], np.tile(y, 8)
    save_libsvm_data(rows, labels, "more")
    assert "support vectors" in run(f"train -s {kind} --cell-size 100 --seed 3 more model").out
    run("predict more model output")
    expected = model(gamma="auto", cell_size=100, random_state=3).fit(rows, labels)
    assert expected.n_cells_ > 1
    assert_allclose(np.loadtxt("output"), expected.predict(rows), atol=0.01)
    save_libsvm_data(np.column_stack([TEST, TEST_Y]), TEST_Y, "wider")
    assert "=" in run("predict wider model").out


@pytest.mark.parametrize("options", ["-s linear-svc -t rbf", "--penalty l1", "--cell-size 500"])
def test_options_that_would_give_another_model_are_not_ignored(options):
    assert main(f"train {options} train".split()) == 2


def without_labels(path):
    return [line.partition(" ")[2] for line in Path(path).read_text().splitlines()]


@pytest.mark.parametrize("options", ["", "-b 1"])
def test_rows_need_no_labels_to_be_predicted(run, options):
    run("train -b 1 train m")
    run(f"predict {options} test m expected")
    Path("new").write_text("\ufeff# no labels\r\n" + "\r\n".join(without_labels("test")) + "\r\n\r\n", newline="")
    assert run(f"predict {options} new m found") == ("Predicted 100 rows.\n", "")
    assert Path("found").read_text() == Path("expected").read_text() == run(f"predict {options} new m").out


def test_without_labels_a_blank_line_is_never_taken_for_a_row(run, capsys):
    run("train -s 3 train m")
    Path("new").write_text("1:1\n# a comment\n1:0\n\n \n")
    assert len(run("predict new m").out.split()) == 2
    Path("new").write_text("1:1\n\n1:0\n")
    assert main(["predict", "new", "m"]) == 1 and re.search("line 2.*blank line.*1:0", capsys.readouterr().err)
    Path("new").write_text("1:1\n1 1:0\n")
    assert main(["predict", "new", "m"]) == 1 and re.search("line 2.*first row has no label", capsys.readouterr().err)


def test_many_outputs_are_written_side_by_side(run):
    fastsvm.save(model := fastsvm.SVR().fit(X, X[:, :2]), "m")
    run("predict test m found")
    assert_allclose(np.loadtxt("found"), model.predict(TEST), atol=1e-3)


@pytest.mark.parametrize(
    ("contents", "as_model", "cause"),
    [
        (b"a,b,label\n1,2,0\n", False, "CSV file.*save_libsvm_data"),
        (b"a,b,label\n1,2,0\n", True, "model starts with svm_type"),
        (b"1 1:0.5\n", True, "data, and not a model.*order"),
        (b"svm_type c_svc\n", False, "a model, and not data.*order"),
        (pickle.dumps({"a": 1}), True, "not text.*fastsvm.load"),
        (b"PAR1\x15\x04", False, "not text in UTF-8"),
    ],
)
def test_a_file_of_another_kind_is_refused_with_what_is_expected(run, capsys, contents, as_model, cause):
    run("train train m")
    Path("other").write_bytes(contents)
    assert main(["predict", *(["test", "other"] if as_model else ["other", "m"])]) == 1
    assert re.search(cause, capsys.readouterr().err)


def test_tune_scales_within_the_folds_and_can_prune(run):
    X, y = make_circles(720, noise=0.2, random_state=0)  # each fold has enough rows to prune by
    save_libsvm_data(X, y, "train")
    assert "cut" in run("tune --scale --prune -v 3 train m").out
    scaler, search = fastsvm.load("m")
    assert search.cv_results_["pruned"].any() and scaler.transform(X).max() == pytest.approx(1)


@pytest.mark.parametrize(
    "contents",
    [
        b"1 1:0.5\n",
        b"1\n" * 5000 + b"1 1:0.5\n",
        b"svm_type c_svc\n",
        b"\x89fastsvm",
        b"notes\n",
        b"1,2\n",
        b"1 0.5 3\n",
        b"labels x y\n1 0.5 3\n",
        b"\x1f\x8b\x08",
    ],
    ids=range(9),
)
def test_predict_leaves_alone_what_is_not_predictions(contents, run, capsys):
    run("train train m")
    Path("kept").write_bytes(contents)
    assert main(["predict", "test", "m", "kept"]) == 1
    assert "kept exists and is not a file of predictions" in capsys.readouterr().err
    assert Path("kept").read_bytes() == contents


@pytest.mark.parametrize(
    "target", [y, y > 0, np.where(y > 0, "in (a) b", "1.0"), np.c_[y > 0, X[:, 0] > 0]], ids=lambda y: y.dtype.str
)
def test_predict_replaces_earlier_predictions(target, run):
    fastsvm.save(fastsvm.SVC(probability=True, random_state=0).fit(X, target), "m")
    for earlier in ("", "-1.5e-07\n3\n", "labels 7 -1\n7 0.75 0.25\n"):
        Path("out").write_text(earlier)
        for options in ("", "-b 1", "-b 1", ""):
            run(f"predict {options} test m out")
        assert len(Path("out").read_text().splitlines()) == 100


@pytest.mark.parametrize("options", ["", "-b 1"])
def test_text_labels_are_written_as_they_are(options, run):
    fastsvm.save(model := fastsvm.SVC(probability=True, random_state=0).fit(X, np.where(y > 0, "1.0", "1")), "m")
    run(f"predict {options} test m out")
    assert [line.split()[0] for line in Path("out").read_text().splitlines()][-100:] == model.predict(TEST).tolist()


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("train -s 2 -c 4", "one-class has no use for -c/--cost.*linear-svc"),
        ("train -n 0.3", "c-svc has no use for -n"),
        ("train -s 4 -p 0", "-p"),
        ("train -s 3 -w1 2", "-w"),
        ("train -s 3 -b 1", "-b"),
        ("train -s 3 --multiclass ovo", "--multiclass"),
        ("train --seed 1", "--seed"),
        ("train -t 0 -g 1", "linear kernel has no use for -g"),
        ("train -d 2", "rbf kernel has no use for -d"),
        ("train -t 5 -r 1", "-r"),
        ("train -s linear-svr --penalty l1", "--penalty"),
        ("train -s linear-svc --multiclass ovo", "--multiclass"),
        ("train -s linear-svc -g 1", "-g"),
        ("train -s linear-svc -h 0", "--shrinking"),
        ("train -s linear-svc -m 40", "-m"),
        ("train -s local-svc --device cuda", "--device"),
        ("tune -c 1 -t 0 -g 1", "-g"),
        ("tune -c 1 -g 1 -d 2", "rbf or laplacian kernel has no use for -d"),
        ("tune -c 1 -g 1 -p 1", "-p"),
    ],
)
def test_an_option_that_has_no_effect_is_named(line, named, run):
    assert re.fullmatch(f"fastsvm: warning: .*{named}.*\n", run(f"{line} train").err)


@pytest.mark.parametrize(
    "line",
    [
        "train -t 1 -d 2 -r 1 -g 1 -c 2 -w1 2 -b 1 --seed 1 -m 9 -h 0 -e 0.01 -j 1 --device cpu --scale --test test",
        "train -s 3 -b 0 -v 2 --seed 1 --one-based",
        "train -s linear-svc -t 0 --seed 1",
        "tune -t 0,1 -d 2 -g 1 -c 1 --seed 1 --no-prune --scoring accuracy",
    ],
)
def test_an_option_that_is_used_is_not_named(line, run):
    assert run(f"{line} train").err == ""


@pytest.mark.parametrize("zero_based", [False, True])
def test_a_file_that_fits_a_python_model_at_either_base_needs_an_option(zero_based, run, capsys):
    fastsvm.save(model := fastsvm.SVR().fit(X, y), "m")
    for test in (TEST, TEST * [0, 1, 1, 0]):
        dump_svmlight_file(test, TEST_Y, "test", zero_based=zero_based)
        option = "" if test is TEST else "--zero-based" if zero_based else "--one-based"
        run(f"predict {option} test m out")
        assert_allclose(np.loadtxt("out"), model.predict(test), atol=1e-3)
    assert main(["predict", "test", "m"]) == 1 and "neither index 0 nor index 4" in capsys.readouterr().err


def test_a_libsvm_model_sets_the_index_base(run, capsys):
    model = fastsvm.SVR().fit(X, y)
    dump_svmlight_file(test := TEST * [0, 1, 1, 1], TEST_Y, "test")
    save_libsvm_model(model, "m", zero_based=True)
    run("predict test m out")
    assert_allclose(np.loadtxt("out"), model.predict(test), atol=1e-3)
    dump_svmlight_file(TEST, TEST_Y, "test")
    save_libsvm_model(model, "m")
    assert main(["predict", "test", "m"]) == 1 and "line 1: index 0 appears" in capsys.readouterr().err


@pytest.mark.parametrize("kind", [3, 4])
def test_predict_b1_takes_a_regression_model(kind, run):
    model = svmutil.svm_train(*svmutil.svm_read_problem("train"), f"-q -s {kind} -b 1")
    svmutil.svm_save_model("theirs", model)
    assert f"sigma={model.get_svr_probability():g}" in run("predict -b 1 test theirs out").err
    assert_allclose(
        np.loadtxt("out"), svmutil.svm_predict(*svmutil.svm_read_problem("test"), model, "-q")[0], atol=1e-5
    )
    run(f"train -s {kind} train ours")
    assert "-b 1 is ignored" in run("predict -b 1 test ours out").err


def test_a_multilabel_file_is_trained_on_tuned_scored_and_predicted(run):
    save_libsvm_data(X, X[:, :3] > 0, "tags")
    assert "Accuracy = 100% (100/100) (whole sets" in run("train --multilabel -c 1000 --test tags tags model").out
    for _ in range(2):  # the second time replaces the first's predictions
        assert "F1 = 1" in run("predict tags model out").out
    expected = [",".join(map(str, np.flatnonzero(row > 0))) for row in X[:, :3]]
    assert Path("out").read_text().splitlines() == expected
    assert float(re.search(r"Accuracy = ([\d.]+)%", run("train --multilabel -v 3 -c 10 tags").out)[1]) > 50
    assert "Best" in run("tune --multilabel -c 1,10 -g 0.1 -v 2 tags tuned").out
    fastsvm.save(fastsvm.SVC(C=1000).fit(X, X[:, :3] > 0), "python")
    assert "F1 = 1" in run("predict --multilabel tags python").out


@pytest.mark.parametrize(
    "line",
    ["train tags", "train --multilabel -s 3 tags", "train --multilabel train", "predict --multilabel tags model"],
)
def test_multilabel_where_it_does_not_fit_is_refused(run, capsys, line):
    save_libsvm_data(X, X[:, :3] > 0, "tags")
    run("train train model")
    assert main(line.split()) and "label" in capsys.readouterr().err


@pytest.mark.parametrize(
    "factors, options, is_suggested",
    [
        (1, "", False),
        (50, "", True),
        (50, "-g 1e-4", False),
        (50, "--scale", False),
        ([1, 1, 1, 1e-3], "-g 0.3", True),
    ],
)
def test_scaling_is_suggested_for_features_that_need_it(run, factors, options, is_suggested):
    save_libsvm_data(X * factors, y, "rows")
    assert ("--scale" in run(f"train {options} rows").err) == is_suggested


def test_the_scaling_that_is_suggested_for_a_libsvm_model_is_one_that_it_can_have(run):
    save_libsvm_data(X * [1, 1, 1, 1000], y, "rows")
    advice = run("tune --libsvm -t rbf -c 1 -g 1 rows").err
    assert "svm-scale" in advice and "--scale" not in advice


@pytest.mark.parametrize(
    "rows, labels, message",
    [
        (TEST, TEST_Y, ""),
        (TEST, TEST_Y.clip(0), "labels that the model cannot predict, such as 0"),
        (TEST[:, :3], TEST_Y, "has 3 features, but the model has 4"),
        (np.c_[TEST, TEST], TEST_Y, "has 8 features, but the model has 4"),
        (np.c_[TEST, np.arange(100) == 0], np.r_[5, TEST_Y[1:]], ""),
    ],
)
def test_predict_warns_of_a_file_that_cannot_be_the_models(run, rows, labels, message):
    run("train train model")
    save_libsvm_data(rows, labels, "other")
    warning = run("predict other model").err
    assert message in warning and bool(warning) == bool(message)


@pytest.mark.parametrize("command", ["train", "predict", "tune", "compile", "demo"])
def test_help_describes_every_flag_without_importing_what_is_slow(command):
    script = f"""
import sys
from fastsvm._cli import main
try:
    main(["{command}", "--help"])
finally:
    assert not {{"numba", "scipy", "sklearn"}} & set(sys.modules)
"""
    environment = os.environ | {"COLUMNS": "999"}
    text = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True, env=environment)
    options = re.split(r"\n  (?=-)", text.stdout.partition("options:")[2])[1:]
    assert options and all(re.search(r"\s\s+[^\s(]\S* \S", option) for option in options)


def test_tune_keeps_to_what_libsvm_can_read_only_if_it_writes_that_format(run, capsys):
    save_libsvm_data(X, np.digitize(X[:, 0], [-0.5, 0.5]), "three")
    assert "Tried 105 candidates" in run("tune three").out
    assert "Tried 56 candidates" in run("tune --libsvm three for-libsvm").out
    labels, rows = svmutil.svm_read_problem("three")
    assert svmutil.svm_predict(labels, rows, svmutil.svm_load_model("for-libsvm"), "-q")[1][0] > 90
    for option in ("-t laplacian", "--multiclass mixed", "--scale"):
        assert main(f"tune --libsvm {option} three".split()) == 2 and option in capsys.readouterr().err
