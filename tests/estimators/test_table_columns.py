"""Columns as people keep them: each gives the features of its clean form, or is refused by name."""

import datetime
import io
import pickle
import sys
import warnings
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import rankdata, zscore

from fastsvm import SVRCV, TableEncoder
from fastsvm._native.arrays import to_dense

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

random = np.random.default_rng(0)
amounts = random.uniform(500, 3000, 300).round(1)
ticks = random.random(300) < 0.5
days = pd.Series(pd.Timestamp("2020-01-01") + pd.to_timedelta(np.sort(random.integers(900, size=300)), "D"))


def table(column):
    return pd.DataFrame({"it": column})


def features(column, later=None, **options):
    encoder = TableEncoder(**options).fit(table(column))
    return to_dense(encoder.transform(table(column if later is None else later)))


def kind(column):
    with warnings.catch_warnings(action="ignore"):
        return TableEncoder().fit(table(column).assign(other=1)).kinds_[0]


def test_a_number_is_the_mean_of_its_rank_and_its_squashed_value():
    values = np.exp(amounts[:200] / 300)
    usual = values.clip(*np.quantile(values, [0.005, 0.995]))
    z = (values - usual.mean()) / usual.std()
    assert_allclose(features(values)[:, 0], (zscore(rankdata(values)) + z / np.sqrt(1 + z**2 / 16)) / 2)


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_the_unit_of_a_number_does_not_matter(unit):
    assert_allclose(features(amounts * unit), features(amounts))


@pytest.mark.parametrize("column", [np.where(np.arange(300) % 20, amounts / 1000, -999), np.exp(amounts / 100)])
def test_a_code_for_unknown_or_a_long_tail_leaves_the_bulk_apart(column):
    assert np.ptp(np.quantile(features(column), [0.25, 0.75])) > 0.8


@pytest.mark.parametrize("value", [1.0, True, amounts], ids=["tick", "flag", "number"])
def test_a_gap_is_flagged(value):
    assert_array_equal(features(pd.Series(value, range(300)).where(ticks))[:, -1], ~ticks)


def test_a_flag_is_the_same_however_it_is_written():
    later = pd.read_csv(io.StringIO("it\nTrue\nFALSE\n?\nyes\n No\n1\n"))["it"]
    assert_allclose(features(ticks, later), features(ticks, [1, 0, None, 1, 0, 1]))
    with pytest.raises(ValueError, match="'it' holds 'oui'"):
        features(ticks, ["oui"])


def test_a_later_no_is_the_absence_of_a_tick():
    assert_array_equal(
        features(["yes", None] * 5, ["no", 0, False, "Yes"]), features(["yes", None] * 5, [None] * 3 + [1])
    )


@pytest.mark.parametrize("later", [[True], ["Yes", "No"] * 10])
def test_words_that_are_all_written_in_another_way_get_a_warning(later):
    with pytest.warns(UserWarning, match=r"'it' holds none of the words .* \['n', 'y'\]"):
        features(["Y", "N"] * 5, later)
    features(["Y", "N"] * 5, ["maybe"])


def test_long_codes_stay_apart():
    assert features([1234567890123456701, 1234567890123456702] * 2, kinds={"it": "words"}).shape == (4, 2)


def test_an_unknown_word_among_numbers_is_a_gap_with_a_warning():
    with pytest.warns(UserWarning, match=r"'it' holds numbers, so its words \['unknown'\]"):
        assert_allclose(features(["unknown", *map(str, amounts[1:])]), features([None, *amounts[1:]]))


@pytest.mark.parametrize("time", ["", " %H:%M:%S CET", " %I:%M %p"])
@pytest.mark.parametrize(
    "form",
    "%d/%m/%Y;%m/%d/%Y;%d.%m.%Y;%d %b %Y;%B %d, %Y;%m/%d/%y;%d-%m-%y;%d-%b-%y;%d%b%y;%Y/%m/%d;%Y.%m.%d".split(";"),  # noqa: SIM905
)
def test_dates_as_text(form, time):
    assert_allclose(features(days.dt.strftime(form + time).where(ticks, "n/a")), features(days.where(ticks)), atol=1e-9)


def test_offsets_that_change_keep_each_date_on_its_own_clock():
    assert_allclose(features(days.astype(str) + np.where(ticks, " 00:00:00+01", "T00:00-0800")), features(days))


def test_dates_with_two_readings_are_refused_until_their_format_is_stated():
    early = days[days.dt.day <= 12]
    with pytest.raises(ValueError, match=r"column 'it'.*two readings.*kinds="):
        features(early.dt.strftime("%d/%m/%Y"))
    assert_allclose(features(early.dt.strftime("%d/%m/%Y"), kinds={"it": "day first"}), features(early))
    assert_allclose(features(days.dt.strftime("%m%d%Y").astype(int), kinds={"it": "%m%d%Y"}), features(days))
    assert_allclose(features(days.dt.strftime("%d/%m/%Y"), kinds={"it": "date"}), features(days))


@pytest.mark.parametrize(
    ("period", "form"), [("M", "%b %Y"), ("M", "%Y %b"), ("M", "%m/%Y"), ("M", "%Y-%m"), ("Q", "%Y Q%q")]
)
def test_months_and_quarters_as_text(period, form):
    periods = days.dt.to_period(period)
    assert_allclose(features(periods.dt.strftime(form)), features(periods.dt.start_time))


def test_the_folds_of_a_search_read_a_column_as_all_the_rows_show_it_to_be():
    dates = pd.concat([days[days.dt.day <= 12], days[days.dt.day > 12][:1]]).dt.strftime("%d/%m/%Y")
    search = SVRCV(Cs=[100], gammas=[1], kernels=["rbf"], preprocessor="auto").fit(table(dates), range(len(dates)))
    assert search.best_estimator_[0].kinds_ == ["date"] and search.best_estimator_[0].kinds is None


@pytest.mark.parametrize(
    "column",
    [
        *(
            [form.format(each) for each in amounts]
            for form in ("${:.2f}", "{:,.1f}", "{:.0f}%", "{:.0f} kg", "CHF {:.2f}")
        ),
        [str(each).replace(".", ",") for each in amounts[:6]],
        *([odd, *map(str, amounts[1:])] for odd in ("#DIV/0!", "<0.2", "1_000", "inf")),
        [*days.dt.strftime("%d/%m/%Y")[1:], "12/31/2020"],
        *([form.format(each) for each in amounts] for form in ("R${:.0f}", "{:.0f} sq ft", "{:.0f} minutes")),
        [f"06/15/{year}" for year in range(40, 100)],
        [[1, 2]] * 3,
    ],
    ids=lambda column: str(column[0]),
)
def test_what_cannot_be_read_is_refused_by_name(column):
    with pytest.raises(ValueError, match="column 'it' holds"):
        features(column)


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (random.permutation(np.arange(1900, 2020)), "number"),
        (np.arange(300), "identifier"),
        (np.append(np.arange(300), np.nan), "identifier"),
        (np.arange(300.0), "number"),
        ([f"L{number}" for number in range(300)], "identifier"),
        ([f"order {number}" for number in range(300)], "identifier"),
        ([f"shop {number % 150}" for number in range(300)], "words"),
        ([f"{number % 90} {'ABC'[number % 3]}ell Street" for number in range(300)], "words"),
        ([f"red,size{number % 17},lot{number % 19}" for number in range(300)], "text"),
        (["1-30 days", "31-60 days", "90+ days"] * 9, "words"),
        ([f"{4 + number % 3}-{number % 12}" for number in range(300)], "words"),
        (["unknown", *map(str, range(9))] * 9, "number"),
        ([f"{'V' * (number % 4 == 0)}{number % 100}" for number in range(300)], "words"),
        (["18-25", "26-40", "65+"] * 9, "words"),
        (["$5", "$10", "$20"] * 9, "words"),
        (["May", "June", "July"] * 9, "words"),
        (pd.to_timedelta(amounts * 100, "s").astype(str), "number"),
        ([f"{number % 24}:{number % 60:02}" for number in range(300)], "date"),
        ([None] * 5, "number"),
    ],
)
def test_what_a_column_is_taken_for(column, expected):
    assert kind(column) == expected


def test_words_are_the_same_in_any_case_spacing_or_encoding():
    words = ["cash", "Café au lait", None, "Cash"] * 2
    later = ["CASH ", "cafe\u0301\u00a0 au lait", " ? "]
    assert_array_equal(features(words, later), features(words)[:3])
    assert features(words).shape[1] == 3 and features(["Aa", "aa", "AA"] * 2).shape[1] == 3


def test_free_text_is_its_words():
    texts = [f"Item {number} needs a {'Refund' if tick else 'parcel'}" for number, tick in enumerate(ticks)]
    encoder = TableEncoder().fit(table(texts))
    assert encoder.kinds_ == ["text"] and encoder.get_feature_names_out().tolist() == ["it_parcel", "it_refund"]
    assert_array_equal(encoder.transform(table(["REFUND, please", None])), [[0, 1], [0, 0]])


def test_polars_and_arrow_give_the_features_of_pandas():
    cells = {
        "price": [None if tick else Decimal(str(each)) for each, tick in zip(amounts, ticks, strict=True)],
        "day": days.dt.date.tolist(),
        "wait": [datetime.timedelta(hours=each) for each in amounts],
        "paid": [None, *ticks[1:].tolist()],
        "shop": [str(10_000 + number % 30) for number in range(300)],
    }
    expected = TableEncoder().fit_transform(pd.DataFrame(cells).astype({"price": float, "shop": "category"}))
    arrow = pa.table(cells | {"shop": pa.array(cells["shop"]).dictionary_encode()})
    polars = pl.DataFrame(cells, schema_overrides={"shop": pl.Categorical})
    for other in (arrow, polars, arrow.to_pandas(types_mapper=pd.ArrowDtype)):
        assert_allclose(TableEncoder().fit_transform(other), expected, atol=1e-9)


@pytest.mark.parametrize("library", [pa.table, pl.DataFrame])
def test_a_search_takes_polars_and_arrow(library):
    other = library({"amount": amounts, "tick": ticks})
    search = SVRCV(Cs=[10], gammas=[1], kernels=["rbf"], preprocessor="auto").fit(other, amounts / 1000 + ticks)
    assert search.best_score_ > 0.95 and search.predict(other).shape == (300,)


def test_columns_are_found_by_name():
    X = pd.DataFrame({"id": range(300), "amount": amounts, "tick": ticks})
    encoder = TableEncoder(kinds={"id": "identifier"}).fit(X)
    assert_array_equal(encoder.transform(X[["tick", "amount"]].assign(target=1)), encoder.transform(X))
    with pytest.raises(ValueError, match=r"lacks the columns \['tick'\]"):
        encoder.transform(X.rename(columns={"tick": "Tick"}))
    years = pd.DataFrame({2019: amounts, 2020: ticks})
    assert_array_equal(TableEncoder().fit(years).transform(years[[2020, 2019]]), TableEncoder().fit_transform(years))


def test_many_words_are_dense_for_a_table_as_output():
    encoder = TableEncoder().set_output(transform="pandas")
    assert encoder.fit_transform(table([f"shop {number % 100}" for number in range(300)])).shape == (300, 100)


@pytest.mark.parametrize(
    ("kinds", "X", "message"),
    [
        ({"other": "words"}, table(amounts), "'other', which is not a column"),
        ({"it": "colour"}, table(amounts), "kind of 'it' must be one of"),
        (["words"], table(amounts), "kinds must be a dict"),
        (None, table([f"L{number}" for number in range(30)]), "no other column"),
        (None, pd.read_csv(io.StringIO("a;b\n1;2\n")), "sep=';'"),
        (None, pd.DataFrame([[1, 2]], columns=["a", "a"]), "several columns named 'a'"),
        (None, amounts, "rows and columns"),
    ],
)
def test_mistakes_are_named_and_leave_it_unfitted(kinds, X, message):
    encoder = TableEncoder(kinds=kinds)
    with pytest.raises(ValueError, match=message):
        encoder.fit(X)
    assert not hasattr(encoder, "kinds_")


def test_only_a_fit_needs_skrub(monkeypatch):
    X = pd.DataFrame({"amount": amounts, "day": days.astype(str), "word": np.where(ticks, "cash", "?")})
    saved = pickle.dumps(encoder := TableEncoder().fit(X))
    monkeypatch.setitem(sys.modules, "skrub", None)
    assert b"skrub" not in saved and b"pandas" not in saved and b"fastsvm._" not in saved
    assert_array_equal(pickle.loads(saved).transform(X), encoder.transform(X))
    with pytest.raises(ImportError, match=r"\.\[tables\]"):
        encoder.fit(X)
