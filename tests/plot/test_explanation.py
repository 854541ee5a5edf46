"""The pictures of Shapley values."""

from dataclasses import replace

import matplotlib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from samples import task

from fastsvm import SVC, SVR, explain, plot

matplotlib.use("Agg")


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    matplotlib.pyplot.close("all")


@pytest.fixture(scope="module")
def explained():
    import matplotlib.pyplot  # noqa: F401

    X, y = task("SVR", 200, 20)
    table = pd.DataFrame(X, columns=[f"$cost_{n}_in_$" for n in range(20)])  # which is not valid as mathematics
    model = SVR().fit(table, y)
    return explain(model, table[:30], table[-9:]), model.predict(table[:30])


def test_the_bars_of_one_row_lead_from_the_base_to_its_score(explained):
    found, scores = explained
    ax = plot.explanation(found, 3)
    ax.figure.canvas.draw()
    starts, widths = np.array([(bar.get_x(), bar.get_width()) for bar in ax.patches]).T
    assert_allclose([starts[-1], starts[0] + widths[0]], [found.base_values[3], scores[3]], atol=1e-3)
    assert_allclose(starts[:-1], (starts + widths)[1:])
    labels = [label.get_text() for label in ax.get_yticklabels()]
    assert f"cost_{abs(found.values[3]).argmax()}_" in labels[0] and labels[-1] == "5 other features"


def test_a_summary_has_a_dot_for_each_row_with_the_strongest_feature_first(explained):
    found, _ = explained
    ax = plot.explanation(found)
    ax.figure.canvas.draw()
    strongest = abs(found.values).mean(axis=0).argmax()
    assert_allclose(ax.collections[0].get_offsets()[:, 0], found.values[:, strongest])
    assert ax.collections[0].get_array()[found.data[:, strongest].argmax()] == 1 and len(ax.collections) == 16


def test_one_of_several_scores_is_chosen_by_name_by_place_or_as_the_winner(explained):
    X, y = task("SVC", n_classes=3)
    model = SVC(multiclass="mixed").fit(X, np.array(["a", "b", "c"])[y])
    found = explain(model, X[:9], X[-9:])
    assert [plot.explanation(found, output=each).get_title() for each in ("b", 2)] == ["b", "c"]
    assert [plot.explanation(found, row).get_title() for row in range(9)] == model.predict(X[:9]).tolist()
    numbered = explain(SVC(multiclass="ovr").fit(X, y + 1), X[:9], X[-9:])
    assert [plot.explanation(numbered, output=each).get_title() for each in (1, 3)] == ["1", "3"]
    indexed = replace(found, values=found.values[4], base_values=found.base_values[4], data=found.data[4])  # as by shap
    assert plot.explanation(indexed).get_title() == model.predict(X[4:5])[0]
    for result, options, message in [
        (found, {}, "output must be one of 'a', 'b', 'c'"),
        (found, {"row": 9}, "row must be below 9"),
        (explained[0], {"output": 0}, "one score"),
    ]:
        with pytest.raises(ValueError, match=message):
            plot.explanation(result, **options)


def test_of_pairs_a_row_shows_its_class_against_the_nearest_rival():
    X, y = task("SVC", n_classes=4)
    model = SVC(decision_function_shape="ovo").fit(X, y)
    found = explain(model, X[:12], X[-9:])
    for row, (label, scores) in enumerate(zip(model.predict(X[:12]), model.decision_function(X[:12]), strict=True)):
        named = zip(found.output_names, scores, strict=True)
        leads = {name: score if name[0] == str(label) else -score for name, score in named if str(label) in name}
        assert plot.explanation(found, row).get_title() == min(leads, key=leads.get)
