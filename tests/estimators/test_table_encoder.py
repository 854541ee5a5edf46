"""Raw tables: TableEncoder, preprocessor="auto", and what a plain estimator says of them."""

import datetime
import io
import pickle
import sys
from decimal import Decimal
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse as sp
import sklearn
import skops.io
from numpy.testing import assert_allclose, assert_array_equal
from oracle import shapley_values
from sklearn.base import BaseEstimator
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import fastsvm
from fastsvm import SVC, SVCCV, SVR, SVRCV, TableEncoder

pytestmark = pytest.mark.filterwarnings("ignore:The columns .* are left out")
SMALL = {"Cs": [3], "gammas": ["scale"], "kernels": ["rbf"], "cv": 2, "preprocessor": "auto"}


def listings(count=600):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "area": 1e4 * rng.standard_normal(count),
            "roof": rng.choice(["tile", "slate", "thatch", None], count),
            "garden": rng.random(count) < 0.3,
            "listed": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(1000, size=count), "D"),
            "reference": [f"L{number}" for number in range(count)],
        }
    )
    y = np.sin(table.area / 1e4) + (table.roof == "slate") + table.garden + (table.listed.dt.day_of_week > 4)
    table.loc[::40, "area"] = np.nan
    return table, y.to_numpy()


def test_each_kind_of_column_is_learnt_and_unseen_values_are_tolerated():
    table, y = listings(1200)
    search = SVRCV(**SMALL).fit(table[:900], y[:900])
    assert search.best_estimator_[0].kinds_ == ["number", "words", "number", "date", "identifier"]
    assert search.score(table[900:], y[900:]) > 0.9 and list(search.feature_names_in_) == list(table)
    assert np.isfinite(search.predict(table[:3].assign(area=None, roof="glass", listed=pd.NaT))).all()


def test_it_is_fitted_on_the_training_rows_of_each_fold(monkeypatch):
    (table, y), sizes, fit = listings(), [], TableEncoder.fit
    monkeypatch.setattr(TableEncoder, "fit", lambda self, X, y=None: sizes.append(len(X)) or fit(self, X))
    SVRCV(**SMALL).fit(table, y)
    assert sorted(sizes) == [300, 300, 600]


@pytest.mark.parametrize(
    "change",
    [
        lambda table: table.convert_dtypes(),
        lambda table: table.astype(object),
        lambda table: pd.read_csv(io.StringIO(table.to_csv(index=False))),
        lambda table: pd.read_csv(
            io.StringIO(table.assign(area=table.area.astype(object).fillna("?")).to_csv(index=False))
        ),
        lambda table: table.astype({"roof": "category", "garden": int}),
        lambda table: table.assign(listed=table.listed.dt.tz_localize("Asia/Tokyo")),
        lambda table: table.assign(listed=table.listed.dt.tz_localize("America/Chicago").astype(str)),
        lambda table: table.assign(listed=table.listed.dt.date),
        lambda table: table.assign(listed=table.listed.dt.to_period("D")),
        lambda table: table.assign(area=[None if np.isnan(each) else Decimal(each) for each in table.area]),
    ],
)
def test_a_table_gives_the_same_features_however_it_was_stored(change):
    table = listings()[0]
    expected = TableEncoder().fit_transform(table)
    assert_allclose(TableEncoder().fit_transform(change(table)), expected, atol=1e-9)
    assert_allclose(TableEncoder().fit(change(table)).transform(table), expected, atol=1e-9)


def test_integers_that_number_the_rows_are_left_out_with_a_warning():
    table, y = listings()
    table = table.iloc[np.argsort(y)].assign(row=range(600), price=np.random.default_rng(0).integers(10**6, size=600))
    with pytest.warns(UserWarning, match=r"\['reference', 'row'\] are left out") as caught:
        (encoder := TableEncoder()).fit_transform(table)
    assert caught[0].filename == __file__
    assert encoder.kinds_[-2:] == ["identifier", "number"]
    assert_array_equal(encoder.transform(table.assign(row=0, reference="new")), encoder.transform(table))


def test_no_column_swamps_the_others():
    values = np.random.default_rng(0).standard_normal(1000)
    table = pd.DataFrame({"rare": np.arange(1000) < 2, "wild": np.r_[1e12, values[1:]], "same": 7, "empty": None})
    features = TableEncoder().fit_transform(table.assign(wait=pd.to_timedelta(values, "h")))
    assert_allclose(np.ptp(features[:, 0]), 1)
    assert np.abs(features).max() < 3
    assert_allclose(features[1:, 1:].std(axis=0), [0.95, 0, 0, 0.95], atol=0.05)


def test_many_categories_are_sparse_and_codes_survive_a_gap():
    table = pd.DataFrame({"code": pd.Categorical(np.arange(1000) % 100)})
    encoder = TableEncoder().fit(table)
    features = encoder.transform(pd.DataFrame({"code": [5, None]}))
    assert sp.issparse(features) and encoder.get_feature_names_out()[features.indices].tolist() == ["code_5"]


def test_a_code_is_the_same_word_whether_it_was_read_as_text_or_as_a_number():
    encoder = TableEncoder().fit(pd.DataFrame({"code": ["0.50", "01", "2", "XX"] * 20}))
    assert_array_equal(encoder.transform(pd.DataFrame({"code": [0.5, 1, 2]})), np.eye(4)[:3] / 2)


@pytest.mark.parametrize(
    "form", ["%Y-%m-%d %I:%M:%S %p", "%Y-%m-%d %I:%M %p", "%Y-%m-%dT%H:%M%z", "%Y-%m-%dT%H:%M:%SZ"]
)
def test_times_as_text_are_read_on_their_own_clock(form):
    times = pd.DataFrame({"at": pd.date_range("2020-03-01", periods=300, freq="7h", tz="Europe/Paris")})
    text = times.assign(at=times["at"].dt.strftime(form))
    assert_allclose(TableEncoder().fit_transform(text), TableEncoder().fit_transform(times), atol=1e-9)


def test_quarters_and_a_date_that_stands_for_never():
    days = pd.date_range("2000-01-01", periods=400, freq="11D")
    table = pd.DataFrame({"quarter": days.to_period("Q"), "end": [*days.astype(str)[1:], "9999-12-31"]})
    assert TableEncoder().fit(table).kinds_ == ["date", "date"]


def test_one_row_may_have_a_gap_that_is_written_as_text():
    table = listings()[0]
    encoder, row = TableEncoder().fit(table), table[:1]
    expected = encoder.transform(row.assign(area=None, listed=None))
    assert_array_equal(encoder.transform(row.assign(area="?", listed="")), expected)


def test_scikit_learn_may_ask_for_tables_throughout():
    table = pd.DataFrame({"code": pd.Categorical(np.arange(1000) % 100)})
    with sklearn.config_context(transform_output="pandas"):
        assert SVCCV(**SMALL).fit(table, np.arange(1000) % 2).score(table, np.arange(1000) % 2) == 1


def test_an_array_with_gaps_is_a_table_too():
    table, y = listings()
    X = table[["area", "garden"]].to_numpy(float)
    assert SVCCV(**SMALL).fit(X, y > 1).predict(X).shape == (600,)


@pytest.mark.parametrize(
    "change, message",
    [
        ({"area": "1,5"}, "'area' holds '1,5', but a number"),
        ({"area": np.inf}, "'area' holds 'inf'"),
        ({"listed": "05/06/2020"}, "'listed' holds '05/06/2020', but a date"),
        ({"listed": 3}, "'listed' holds '3'"),
    ],
)
def test_new_rows_of_another_kind_are_refused_by_column(change, message):
    table = listings()[0]
    with pytest.raises(ValueError, match=message):
        TableEncoder().fit(table).transform(table.assign(**change))


def test_skops_and_pickle_keep_it_and_scikit_learn_is_told_that_it_cannot():
    table, y = listings()
    model = SVCCV(**SMALL).fit(table, y > 1).best_estimator_
    saved = skops.io.dumps(model)
    untrusted = skops.io.get_untrusted_types(data=saved)
    assert {name for name in untrusted if "fastsvm" in name} == {"fastsvm.SVC", "fastsvm.TableEncoder"}
    for other in (skops.io.loads(saved, trusted=untrusted), pickle.loads(pickle.dumps(model))):
        assert_array_equal(other.decision_function(table), model.decision_function(table))
    with pytest.raises(ValueError, match="no equivalent of TableEncoder"):
        fastsvm.io.to_sklearn(model)


@pytest.mark.slow
@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_explain_gives_one_exact_value_for_each_column(kernel):
    table, y = listings(200)
    model = make_pipeline(TableEncoder(), SVR(kernel=kernel, precision="float64")).fit(table, y)
    found, background = fastsvm.explain(model, table[:1], table[-4:]), table[-4:].to_numpy(object)
    expected = shapley_values(
        lambda X: model.predict(pd.DataFrame(X, columns=table.columns)), table.iloc[0], background
    )
    assert_allclose(found.values[0], expected, atol=1e-5)
    assert found.feature_names == list(table) and isinstance(found.data[0, 3], datetime.datetime)


@pytest.mark.parametrize("column", ["area", "roof", "listed"])
@pytest.mark.parametrize("model", [SVC(), fastsvm.LinearSVC(), SVCCV()], ids=str)
def test_a_plain_estimator_names_the_column_and_the_remedy(model, column):
    table, y = listings(100)
    with pytest.raises(ValueError, match=f"column '{column}'.*preprocessor=\"auto\""):
        model.fit(table[["garden", column]], y > 1)


def test_shaps_class_gets_numbers_to_draw_and_the_cells_to_show(monkeypatch):
    table, y = listings(100)
    model = make_pipeline(TableEncoder(), SVR()).fit(table, y)
    monkeypatch.setitem(sys.modules, "shap", SimpleNamespace(Explanation=SimpleNamespace))
    found = fastsvm.explain(model, table[table.columns[-2::-1]], table[:5])
    assert found.feature_names == list(table) and found.data.dtype == float
    assert_allclose(found.data[:, [0, 2]], table[["area", "garden"]].to_numpy(float))
    assert_allclose(found.data[:, 3], table.listed.dt.year + table.listed.dt.day_of_year / 365, atol=0.01)
    assert (found.data[:, 1] == 1).tolist() == (table.roof == "slate").tolist()
    assert found.display_data[1, :4].tolist() == [*table.iloc[1, :3], str(table.listed[1])]


def test_explain_passes_each_row_once_through_the_steps_before_the_encoder():
    table, y = listings(100)
    sizes = []
    counting = FunctionTransformer(lambda rows: sizes.append(len(rows)) or rows)
    model = make_pipeline(counting, TableEncoder(), SVR()).fit(table, y)
    assert fastsvm.explain(model, table[:3], table[:5]).feature_names == list(table)
    assert sizes == [100, 3, 5]


class Sampler(BaseEstimator):
    """As imbalanced-learn's, it has no `transform`."""

    def fit_resample(self, X, y):
        return X, y


@pytest.mark.parametrize("form", [pd.DataFrame, np.asarray, pa.table, lambda table: table.to_numpy().tolist()])
def test_explain_shows_what_was_given_wherever_a_step_keeps_a_column(form):
    X = form(pd.DataFrame(np.random.default_rng(0).normal(50, 9, (60, 4)), columns=list("abcd")))
    given = np.asarray(X)
    steps = make_column_transformer((StandardScaler(), [3, 1]), (PCA(1), [0, 2]))
    model = make_pipeline(steps, StandardScaler(), SVR()).fit(X, given[:, 1] / 9)
    rotated = model[:-1].transform(X)[:, 2]
    model.steps.insert(1, ("sampler", Sampler()))
    assert_allclose(fastsvm.explain(model, X, X[:5]).data, np.c_[given[:, [3, 1]], rotated])
