"""The transformer behind ``preprocessor="auto"``. pandas is imported only when a table is given."""

import warnings
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils.validation import check_is_fitted, validate_data

from fastsvm._native.arrays import Array, Data, Vector, to_dense
from fastsvm._native.caller import depth_of_caller

_NUMBERS = {"integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"}  # as pandas infers them
_DATES = {"datetime64", "datetime", "date", "period"}
_PARSED_SHARE = 0.9  # text is read as numbers or dates if this much of it can be
_MOST_CODES = 20  # distinct numbers in a column of text that are still taken for categories
_MOST_CATEGORIES, _LEAST_OF_CATEGORY = 200, 5
_WIDEST_DENSE = 64
_OUTLYING_SHARE = 0.005  # at each end of a column, which has no say in its scale
_CYCLE_DAYS = {"year": 365.2425, "week": 7.0, "day": 1.0}


class TableEncoder(TransformerMixin, BaseEstimator):
    """Turns a raw table into features of one size. It is what ``preprocessor="auto"`` means.

    - A number is standardised, and a flag becomes 0 or 1 less its mean. A gap gets the mean.
    - Words get a feature each. Rare and unseen words share one, so a column of identifiers comes to nothing.
    - A date becomes its standardised time, and its place in the year, the week and the day.
    - Integers that number the rows are left out, with a warning.

    Attributes
    ----------
    kinds_ : list of str
        What each column was taken for: "number", "numeric text", "date", "words" or "identifier".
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
        kinds = ["number"] if kinds == ["identifier"] else kinds  # there would be nothing else to learn from
        if numbering := [column.name for column, kind in zip(columns, kinds, strict=True) if kind == "identifier"]:
            warnings.warn(
                f"The columns {numbering} seem only to number the rows, so they are left out. To use one, make it a "
                "column of floats.",
                stacklevel=depth_of_caller(),
            )
        self.kinds_ = kinds
        self._parts = [_fitted_part(column, kind) for column, kind in zip(columns, kinds, strict=True)]
        return self

    def transform(self, X: Any) -> Data:
        """The features of each column in turn. They are sparse if there are many categories."""
        check_is_fitted(self)
        pieces = list(map(_features, self._columns(X, reset=False), self.kinds_, self._parts))
        if sum(piece.shape[1] for piece in pieces if sp.issparse(piece)) > _WIDEST_DENSE:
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
    if inferred != "categorical":  # a CSV file leaves dates as text, and numbers too if a gap was written as "?"
        if pd.to_numeric(known, errors="coerce").notna().mean() >= _PARSED_SHARE:
            return "numeric text" if known.nunique() > _MOST_CODES else "words"
        if known.astype(str).str.match(r"\d{4}-\d\d-\d\d").mean() >= _PARSED_SHARE:
            return "date"
    return "words"


def _values(column: Any, kind: str) -> Vector:
    """The column as numbers, with NaN for a gap. A date is in days, on the clock of its own time zone."""
    import pandas as pd

    try:
        if kind == "identifier" or column.isna().all():
            return np.full(len(column), np.nan)
        if kind == "date":
            if column.dtype.kind in "fiub":
                raise ValueError("it holds numbers")
            text = column if column.dtype.kind == "M" else column.astype(str).str.slice(0, 19)  # which drops any zone
            times = pd.to_datetime(text, errors="coerce", format="ISO8601").dt.tz_localize(None)
            if times.isna().all():
                raise ValueError("none of it is written as 2020-12-31 is")
            column = times - pd.Timestamp(0)
        if pd.api.types.infer_dtype(column).startswith("timedelta"):
            column = pd.to_timedelta(column).dt.total_seconds() / 86_400
        numbers = pd.to_numeric(column, errors="coerce" if kind == "numeric text" else "raise")
        values = numbers.to_numpy(np.float64, na_value=np.nan)
    except (TypeError, ValueError) as error:
        raise ValueError(f"The column {column.name!r} cannot be read as a {kind}, as it was in fit: {error}") from error
    if np.isinf(values).any():
        raise ValueError(f"The column {column.name!r} holds infinity. Replace that with a number, or with NaN.")
    return values


def _words(column: Any) -> Array:
    """A gap is a word of its own. A code is the same word whether or not a gap has made its column one of floats."""
    words = column.astype(object).where(column.notna(), "").map(str).str.replace(r"^(-?\d+)\.0$", r"\1", regex=True)
    return words.to_numpy(object)[:, None]


def _fitted_part(column: Any, kind: str) -> dict[str, Any]:
    """Plain values and scikit-learn's own classes, which skops and later releases can read."""
    if kind == "words":
        least = int(np.clip(len(column) // 50, 2, _LEAST_OF_CATEGORY))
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
