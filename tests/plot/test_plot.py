"""What is drawn is checked against the model: lines lie where its scores say, and squares hold its scores."""

import subprocess
import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_blobs, make_moons
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fastsvm
from fastsvm import SVC, SVCCV, SVR, SVRCV, LinearSVC, LinearSVR, NuSVR, OneClassSVM, kernels
from fastsvm.plot import convergence, decision_boundary, search_heatmap

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

X, y = make_moons(80, noise=0.2, random_state=0)
X3, y3 = make_blobs(90, centers=[(0, 0), (3, 1), (1, 3)], cluster_std=0.7, random_state=0)
NAMES = np.array(["a", "b", "c"])[y3]


@pytest.fixture
def ax():
    return Figure().subplots()


def line_points(ax, kind):
    return [lines.get_paths()[0].vertices for lines in ax.collections if lines.get_gid() == kind]


def dots(ax):
    return {each.get_label(): each.get_offsets() for each in ax.collections if not each.get_label().startswith("_")}


@pytest.mark.parametrize("kernel", ["linear", "rbf", lambda A, B: (A @ B.T + 1) ** 2])
def test_binary_boundary_margins_and_support_vectors(ax, kernel):
    model = SVC(kernel=kernel).fit(X, y)
    assert decision_boundary(model, X, y, ax=ax) is ax
    for points, level in zip(line_points(ax, "boundary") + line_points(ax, "margin"), [0, -1, 1], strict=True):
        assert_allclose(model.decision_function(points), level, atol=2e-3)
    assert_array_equal(dots(ax)["support vectors"], model.support_vectors_)
    assert_array_equal(dots(ax)["1"], X[y == 1])


@pytest.mark.parametrize(("multiclass", "probability"), [("ovr", False), ("ovo", False), ("ovr", True)])
def test_multiclass_regions_are_the_predictions(ax, multiclass, probability):
    model = SVC(multiclass=multiclass, probability=probability, random_state=0).fit(X3, NAMES)
    decision_boundary(model, X3, NAMES, ax=ax)
    regions = [each.get_paths()[0] for each in ax.collections if getattr(each, "filled", False)]
    for label, region in zip("abc", regions, strict=True):
        assert_array_equal(region.contains_points(X3), model.predict(X3) == label)
    assert len(line_points(ax, "margin")) == 3
    assert model.decision_function_shape == "ovr"
    scores = model.set_params(decision_function_shape=multiclass).decision_function(line_points(ax, "margin")[0])
    assert_allclose(scores[:, : 2 if multiclass == "ovo" else 1].min(axis=1), 1, atol=5e-3)


def test_one_class(ax):
    model = OneClassSVM(nu=0.2).fit(X)
    decision_boundary(model, X, ax=ax)
    assert_allclose(model.decision_function(*line_points(ax, "boundary")), 0, atol=5e-3)
    assert_array_equal(dots(ax)["outlier"], X[model.predict(X) == -1])
    assert not line_points(ax, "margin")


def test_regression_curve_and_tube(ax):
    x, target = X[:, :1], np.sin(3 * X[:, 0])
    model = SVR(epsilon=0.25).fit(x, target)
    across, up = decision_boundary(model, x, target, ax=ax).lines[0].get_data()
    assert_allclose(up, model.predict(across[:, None]), atol=1e-3)
    tube = ax.collections[0].get_paths()[0].vertices
    assert_allclose(abs(tube[:, 1] - model.predict(tube[:, :1])), 0.25, atol=1e-3)
    assert_array_equal(dots(ax)["support vectors"][:, 1], target[model.support_])


def test_only_a_sample_of_many_support_vectors_is_ringed(ax):
    points, labels = np.random.default_rng(0).normal(size=(2000, 2)), np.arange(2000) % 2
    model = SVC().fit(points, labels)
    rings = dots(decision_boundary(model, points, labels, ax=ax))[f"400 of the {len(model.support_):,} support vectors"]
    assert len(rings) == 400 and np.isin(rings, model.support_vectors_).all()


def test_regression_surface(ax):
    model = NuSVR().fit(X, X.sum(axis=1))
    surface = decision_boundary(model, X, ax=ax).collections[0]
    assert surface.zmin <= model.predict(X).min() < model.predict(X).max() <= surface.zmax


def test_a_pipeline_is_drawn_in_the_units_of_its_input(ax):
    frame = pd.DataFrame(X * [100, 1] + 500, columns=["mass", "length"])
    model = make_pipeline(StandardScaler(), SVCCV(Cs=[1], gammas=[1], kernels="rbf", cv=2)).fit(frame, y)
    decision_boundary(model, frame, pd.Series(y), ax=ax)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("mass", "length")
    assert_array_equal(dots(ax)["support vectors"], frame.iloc[model[-1].best_estimator_.support_])
    boundary = pd.DataFrame(*line_points(ax, "boundary"), columns=frame.columns)
    assert_allclose(model.decision_function(boundary), 0, atol=2e-3)
    assert "support vectors" not in dots(decision_boundary(model, frame[::-1], ax=Figure().subplots()))


def test_sparse_rows_and_labels_that_the_model_lacks(ax):
    model = SVC().fit(sp.csr_matrix(X3[y3 < 2]), y3[y3 < 2])
    decision_boundary(model, sp.csr_matrix(X3), y3, ax=ax)
    assert_array_equal(dots(ax)["other labels"], X3[y3 == 2])
    assert_array_equal(dots(ax)["support vectors"], model.support_vectors_.toarray())


def test_what_cannot_be_drawn_is_named_and_opens_no_figure():
    wide, before = np.hstack([X, X]), plt.get_fignums()
    for error, cause, call in [
        (ValueError, "draws 2 features, but X has 4", lambda: decision_boundary(SVC().fit(wide, y), wide)),
        (ValueError, "the model has 4", lambda: decision_boundary(SVC().fit(wide, y), X)),
        (ValueError, "precomputed", lambda: decision_boundary(SVC(kernel="precomputed").fit(X @ X.T, y), X)),
        (ValueError, "inconsistent", lambda: decision_boundary(SVC().fit(X, y), X, y[1:])),
        (ValueError, "none of the model's labels", lambda: decision_boundary(SVC().fit(X, y), X, y + 5)),
        (ValueError, "refit=False", lambda: convergence(SVCCV(Cs=1, kernels="linear", refit=False).fit(X, y))),
        (TypeError, "LogisticRegression", lambda: decision_boundary(LogisticRegression().fit(X, y), X)),
        (TypeError, "got SVC", lambda: search_heatmap(SVC())),
        (NotFittedError, "not fitted", lambda: decision_boundary(SVC(), X)),
        (NotFittedError, "not fitted", lambda: convergence(SVCCV())),
        (NotFittedError, "not fitted", lambda: search_heatmap(SVCCV())),
    ]:
        with pytest.raises(error, match=cause):
            call()
    assert plt.get_fignums() == before


def test_heatmap_squares_are_the_scores(ax):
    search = SVCCV(Cs=[10, 0.1, 1], gammas=[2, 0.5], kernels=["linear", "rbf"], cv=2).fit(X, y)
    assert search_heatmap(search, ax=ax) is ax
    results = zip(search.cv_results_["params"], search.cv_results_["mean_test_score"], strict=True)
    score = {(params["C"], params.get("gamma")): value for params, value in results}
    table = ax.images[0].get_array()
    assert_array_equal(table, [[score[C, gamma] for gamma in (0.5, 2)] for C in (0.1, 1, 10)])
    assert [label.get_text() for label in ax.get_yticklabels() + ax.get_xticklabels()] == ["0.1", "1", "10", "0.5", "2"]
    column, row = ax.patches[0].get_xy()[:4].mean(axis=0).astype(int)
    assert table[row, column] == table.max()
    linear = search_heatmap(search, ax=Figure().subplots(), kernel="linear")
    assert_array_equal(linear.images[0].get_array(), [[score[C, None]] for C in (0.1, 1, 10)])
    with pytest.raises(ValueError, match=r"\['linear', 'rbf'\]; got 'poly'"):
        search_heatmap(search, kernel="poly")


def test_heatmap_marks_pruned_squares_and_outlines_only_the_winner(ax):
    search = SVCCV(prune=True, cv=2).fit(X, X[:, 0] > np.median(X[:, 0]))
    search.best_index_ = 0  # a linear candidate
    search_heatmap(search, ax=ax)
    is_rbf = search.cv_results_["param_kernel"] == "rbf"
    assert [patch.get_gid() for patch in ax.patches] == ["pruned"] * search.cv_results_["pruned"][is_rbf].sum()
    assert "linear kernel won" in ax.get_title() and ax.get_yticklabels()[-1].get_text() == "1024"


@pytest.mark.parametrize(
    ("search", "metric", "shape"),
    [
        (SVRCV(Cs=2, kernels=[kernels.RBF(gamma=1)], cv=2), "score", (2, 1)),
        (SVCCV(Cs=1, gammas=1, cv=2, scoring=["accuracy", "f1"], refit="f1"), "f1", (1, 1)),
        (GridSearchCV(make_pipeline(SVC()), {"svc__C": [1, 2], "svc__gamma": ["scale", 1, 2]}, cv=2), "score", (2, 3)),
    ],
)
def test_heatmap_of_other_searches(ax, search, metric, shape):
    image = search_heatmap(search.fit(X, y), ax=ax).images[0]
    assert image.get_array().shape == shape
    assert image.get_array().max() in search.cv_results_[f"mean_test_{metric}"]
    assert image.colorbar.ax.get_ylabel() == f"mean test {metric}"


@pytest.mark.parametrize(
    ("multiclass", "names"), [("ovr", ["a vs rest", "b vs rest", "c vs rest"]), ("ovo", ["a vs b", "a vs c", "b vs c"])]
)
def test_convergence_ends_under_the_tolerance(ax, multiclass, names):
    assert convergence(SVC(multiclass=multiclass).fit(X3, NAMES), ax=ax) is ax
    assert [line.get_label() for line in ax.lines] == [*names, "tolerance"]
    for line in ax.lines[:-1]:
        assert (np.diff(line.get_xdata()) >= 0).all()
        assert 0 < line.get_ydata()[-1] <= 1e-3
    assert ax.get_yscale() == "log"


def test_convergence_needs_a_record(tmp_path):
    model = SVC().fit(X, y)
    fastsvm.save(model, tmp_path / "model")
    model = fastsvm.load(tmp_path / "model")
    with pytest.raises(ValueError, match="no record of its fit"):
        convergence(model)


def test_a_new_figure_is_made_without_ax():
    plt.switch_backend("Agg")
    ax = convergence(SVR().fit(X, y))
    assert ax.figure is plt.gcf()
    plt.close(ax.figure)


@pytest.mark.slow
def test_importing_fastsvm_leaves_matplotlib_alone():
    code = (
        "import sys, fastsvm; fastsvm.plot.convergence, fastsvm.io.load_libsvm_data; print('matplotlib' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


def test_missing_matplotlib_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(ImportError, match=r"fastsvm\[plot\]"):
        convergence(SVC().fit(X, y))


def test_linear_estimators_are_drawn_without_support_vectors(ax):
    model = LinearSVC().fit(X, y)
    decision_boundary(model, X, y, ax=ax)
    assert_allclose(model.decision_function(line_points(ax, "boundary")[0]), 0, atol=1e-9)
    assert "support vectors" not in dots(ax)
    curve = decision_boundary(LinearSVR(epsilon=0.1).fit(X[:, :1], X[:, 1]), X[:, :1], X[:, 1], ax=Figure().subplots())
    assert curve.get_legend_handles_labels()[1] == ["prediction", "epsilon tube"]
    chart = convergence(LinearSVC().fit(X3, y3), ax=Figure().subplots())
    assert "duality" in chart.get_ylabel() and all(line.get_ydata()[-1] <= 1e-4 for line in chart.lines)


def test_a_pruned_heatmap_colours_only_scores_on_the_same_rows(ax):
    search = SVCCV(kernels=["rbf"], cv=3).fit(*make_moons(3000, noise=0.3, random_state=0))
    image, first = search_heatmap(search, ax=ax).images[0], search.cv_results_["split0_test_score"].reshape(8, 6)
    assert np.isnan(first).any() and image.colorbar.ax.get_ylabel() == "test score on 1 of the 3 folds"
    assert_array_equal(image.get_array().filled(np.nan), first)


def test_a_pipeline_that_ends_in_two_features_is_drawn_in_those(ax):
    wide = pd.DataFrame(np.c_[X3, X3**2, X3[:, 0] * X3[:, 1]], columns=list("abcde"))
    model = make_pipeline(StandardScaler(), PCA(2), SVC()).fit(wide, NAMES)
    decision_boundary(model, wide, NAMES, ax=ax)
    drawn = {points.get_label(): points.get_offsets() for points in ax.collections}
    assert_allclose(drawn["b"], model[:-1].transform(wide)[NAMES == "b"])
    assert_allclose(drawn["support vectors"], model[-1].support_vectors_)


def test_classes_that_are_too_many_for_a_legend_are_labelled_in_place(ax):
    rows, labels = make_blobs(240, centers=12, cluster_std=0.3, random_state=0)
    decision_boundary(SVC().fit(rows, labels), rows, labels, ax=ax)
    assert [text.get_text() for text in ax.texts] == list(map(str, range(12)))
