"""The transformer behind ``preprocessor="auto"``. pandas is imported only when a table is given."""

import warnings
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from sklearn import get_config
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils.validation import check_is_fitted, validate_data

from fastsvm._native.arrays import Array, Data, Vector, to_dense
from fastsvm._native.caller import depth_of_caller

_NUMBERS = {"integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"}  # as pandas infers them
_DATES = {"datetime64", "datetime", "date", "period"}
_ISO_DATE = r"\s*\d{4}-\d\d-\d\d"
_ZONE = r"(:\d\d(?:\.\d+)?)\s*(?:Z|UTC|[+-]\d\d:?\d\d)\s*$"
_MOST_CODES = 20  # distinct numbers in a column of text that are still taken for categories
_MOST_CATEGORIES, _LEAST_OF_CATEGORY = 200, 5
_WIDEST_DENSE = 64
_OUTLYING_SHARE = 0.005  # at each end of a column, which has no say in its scale
_CYCLE_DAYS = {"year": 365.2425, "week": 7.0, "day": 1.0}


class TableEncoder(TransformerMixin, BaseEstimator):
    """Turns a raw table into features of one size. It is what ``preprocessor="auto"`` means.

    - A number is standardised, and a flag becomes 0 or 1 less its mean. A gap gets the mean.
    - Words get a feature each. Rare and unseen words share one.
    - A date becomes its standardised time, and its place in the year, the week and the day.
    - A column that only identifies the rows is left out, with a warning.

    Attributes
    ----------
    kinds_ : list of str
        What each column was taken for: "number", "date", "words" or "identifier".
    n_features_in_, feature_names_in_
        As in scikit-learn.

    Examples
    --------
    >>> import pandas as pd
    >>> from fastsvm import TableEncoder
    >>> table = pd.DataFrame({"rooms": [2, 4, None, 3], "roof": ["tile", "slate", "tile", "slate"]})
    >>> TableEncoder().fit(table).get_feature_names_out().tolist()
    ['rooms', 'roof_slate', 'roof_tile']
    """

    __module__ = "fastsvm"  # so that pickles name the public class

    def fit(self, X: Any, y: Any = None) -> Self:
        """Decide what each column is, and measure it."""
        columns = self._columns(X, reset=True)
        kinds = list(map(_kind_of, columns))
        if kinds == ["identifier"] and columns[0].dtype.kind in "iu":  # there would be nothing else to learn from
            kinds = ["number"]
        if left_out := [column.name for column, kind in zip(columns, kinds, strict=True) if kind == "identifier"]:
            warnings.warn(
                f"The columns {left_out} are left out, because they seem only to identify the rows. If one holds "
                "measurements or dates, convert it to floats or with pandas.to_datetime.",
                stacklevel=depth_of_caller(),
            )
        self.kinds_ = kinds
        self._parts = [_fitted_part(column, kind) for column, kind in zip(columns, kinds, strict=True)]
        return self

    def transform(self, X: Any) -> Data:
        """The features of each column in turn. They are sparse if there are many categories."""
        check_is_fitted(self)
        pieces = list(map(_features, self._columns(X, reset=False), self.kinds_, self._parts))
        n_categories = sum(piece.shape[1] for piece in pieces if sp.issparse(piece))
        if n_categories > _WIDEST_DENSE and get_config()["transform_output"] == "default":
            return sp.hstack(list(map(sp.csr_array, pieces)), "csr")
        return np.hstack(list(map(to_dense, pieces)))

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """The name of each feature, which begins with that of its column."""
        return np.array([name for names in self._names_by_column(input_features) for name in names], object)

    def _names_by_column(self, names: Any = None) -> list[list[str]]:
        check_is_fitted(self)
        if names is None:
            names = getattr(self, "feature_names_in_", [f"x{column}" for column in range(self.n_features_in_)])
        return [
            list(part["encoder"].get_feature_names_out([name]))
            if "encoder" in part
            else [name, *(f"{name}_{cycle}_{wave}" for cycle in part["cycles"] for wave in ("cos", "sin"))]
            for name, part in zip(map(str, names), self._parts, strict=True)
        ]

    def _columns(self, X: Any, reset: bool) -> list[Any]:
        import pandas as pd

        if sp.issparse(X) or hasattr(X, "dask"):
            raise ValueError(f"TableEncoder takes a DataFrame or an array in memory; got {type(X).__name__}.")
        if hasattr(X, "columns") and not hasattr(X, "iloc"):  # as from Polars
            X = pd.DataFrame({name: list(X[name]) for name in X.columns})
        table = pd.DataFrame(X)
        if np.ndim(X) != 2 or not table.size:
            raise ValueError(f"X must be a table with at least one row and one column; got shape {np.shape(X)}.")
        validate_data(self, table, reset=reset, skip_check_array=True)
        return [column for _, column in table.items()]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        return tags


def _kind_of(column: Any) -> str:
    import pandas as pd

    known = column.dropna()
    inferred = pd.api.types.infer_dtype(known)
    if inferred == "integer" and known.is_unique and 20 * (int(known.max()) - int(known.min()) + 1) < len(known) ** 2:
        return "identifier"  # so many measurements in so short a range would have about ten ties or more
    if inferred in _NUMBERS or inferred.startswith("timedelta"):
        return "number"
    if inferred in _DATES:
        return "date"
    if inferred == "categorical":
        return "words"
    # A CSV file leaves dates as text, and numbers too if a gap was written as "?".
    text = known.astype(str)
    if len(distinct := text[text.str.contains(r"\d")].drop_duplicates()) > text.nunique() / 2:
        if len(distinct) > _MOST_CODES and pd.to_numeric(distinct, errors="coerce").notna().all():
            return "number"
        if distinct.str.match(_ISO_DATE).all():
            return "date"
    is_rare = text.map(text.value_counts()) < _least_of_category(len(column))
    return "identifier" if is_rare.mean() > 0.8 and text.nunique() > _MOST_CODES else "words"


def _values(column: Any, kind: str) -> Vector:
    """The column as numbers, in which a date or a duration is in days. A gap, or text without a digit, is NaN."""
    import pandas as pd

    if kind == "identifier" or column.isna().all():
        return np.full(len(column), np.nan)
    if kind == "date":
        values = (_times(column).to_numpy("datetime64[s]") - np.datetime64(0, "s")) / np.timedelta64(1, "D")
    elif pd.api.types.infer_dtype(column).startswith("timedelta"):
        values = pd.to_timedelta(column).dt.total_seconds().to_numpy() / 86_400
    else:
        values = pd.to_numeric(column, errors="coerce").to_numpy(np.float64, na_value=np.nan)
    unread = column[np.isnan(values)].dropna().astype(str)
    if len(wrong := [*unread[unread.str.contains(r"\d")], *values[np.isinf(values)]]):
        form = "as 2020-12-31 is" if kind == "date" else "as 1234.5 is, and finite"
        raise ValueError(f"The column {column.name!r} holds {str(wrong[0])!r}, but a {kind} must be written {form}.")
    return values


def _times(column: Any) -> Any:
    """On the clock of their own time zone, with a gap for each that cannot be read."""
    import pandas as pd

    if pd.api.types.infer_dtype(column) == "period":
        return pd.PeriodIndex(column).to_timestamp()
    if column.dtype.kind == "M":
        return column.dt.tz_localize(None)
    text = column.astype(str).str.replace(_ZONE, r"\1", regex=True)
    return pd.to_datetime(text.where(text.str.match(_ISO_DATE, na=False)), errors="coerce", format="mixed")


def _words(column: Any) -> Array:
    """A gap is a word of its own. A number goes by its value, as pandas may read it as text in one file alone."""
    import pandas as pd

    words = column.astype(object).where(column.notna(), "").map(str)
    numbers = pd.to_numeric(words, errors="coerce").astype(np.float64)
    return words.where(numbers.isna(), numbers.map("{:.16g}".format)).to_numpy(object)[:, None]


def _least_of_category(n_rows: int) -> int:
    return int(np.clip(n_rows // 50, 2, _LEAST_OF_CATEGORY))


def _fitted_part(column: Any, kind: str) -> dict[str, Any]:
    """Plain values and scikit-learn's own classes, which skops and later releases can read."""
    if kind == "words":
        least = _least_of_category(len(column))
        encoder = OneHotEncoder(
            handle_unknown="infrequent_if_exist", min_frequency=least, max_categories=_MOST_CATEGORIES
        )
        return {"encoder": encoder.set_output(transform="default").fit(_words(column))}
    values = _values(column, kind)
    known = values[~np.isnan(values)]
    if len(distinct := np.unique(known)) < 2:
        return {"centre": 0.0, "factor": 0.0, "cycles": []}
    if len(distinct) == 2:  # dividing a rare flag by its standard deviation would let it swamp every distance
        centre, scale = known.mean(), np.ptp(known)
    else:
        usual = known.clip(*np.quantile(known, [_OUTLYING_SHARE, 1 - _OUTLYING_SHARE]))
        centre, scale = usual.mean(), usual.std() if np.ptp(usual) else np.ptp(known)
    cycles = [name for name, days in _CYCLE_DAYS.items() if np.ptp(known) > 2 * days and np.ptp(known % days) > 0.01]
    return {"centre": float(centre), "factor": 1 / float(scale), "cycles": cycles * (kind == "date")}


def _features(column: Any, kind: str, part: dict[str, Any]) -> Data:
    if kind == "words":
        return part["encoder"].transform(_words(column))
    values = _values(column, kind if part["factor"] else "identifier")
    angles = [2 * np.pi * values / _CYCLE_DAYS[name] for name in part["cycles"]]
    waves = [wave(angle) for angle in angles for wave in (np.cos, np.sin)]
    return np.nan_to_num(np.column_stack([(values - part["centre"]) * part["factor"], *waves]))
