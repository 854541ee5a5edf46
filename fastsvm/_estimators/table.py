"""The transformer behind ``preprocessor="auto"``. pandas and skrub are imported only when a table is given."""

from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from sklearn import get_config
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.utils.validation import check_is_fitted, validate_data

from fastsvm._estimators import released_pickles
from fastsvm._estimators.base import all_or_nothing
from fastsvm._native.arrays import Array, Data
from fastsvm._native.caller import warn

_KINDS = "number", "date", "words", "text", "identifier", "day first", "month first"
_WIDEST_DENSE = 64  # features of words and text


class TableEncoder(TransformerMixin, BaseEstimator):
    """Turns a raw table into features of one size, as ``preprocessor="auto"`` does. It needs the extra `tables`.

    - A number becomes the mean of its standardised rank and value, and a flag 0 or 1. Gaps get a flag of their own.
    - Words get a feature each, in any case or spacing. Rare and unseen words share one.
    - Free text becomes the tf-idf of its words.
    - A date becomes its time, and its place in the year, the week and the day.
    - A column that only identifies the rows is left out, with a warning.

    A column that could be read in two ways is refused by name. Later tables may have their columns in any order.

    Parameters
    ----------
    kinds : dict or None, default=None
        What some columns are, by their names or, if they have none, their positions: "number", "date", "words", "text",
        "identifier" or, for dates, "day first", "month first" or a format such as "%Y%m%d". The other columns are
        judged by their cells.

    Attributes
    ----------
    kinds_ : list of str
        What each column was taken for: "number", "date", "words", "text" or "identifier".
    n_features_in_, feature_names_in_
        As in scikit-learn.

    Examples
    --------
    >>> import pandas as pd
    >>> from fastsvm import TableEncoder
    >>> table = pd.DataFrame({"rooms": [2, 4, None, 3], "roof": ["tile", "slate", "Tile", "slate"]})
    >>> TableEncoder().fit(table).get_feature_names_out().tolist()
    ['rooms', 'rooms_missing', 'roof_slate', 'roof_tile']
    """

    __module__ = "fastsvm"  # so that pickles name the public class

    def __init__(self, *, kinds: Mapping[Any, str] | None = None) -> None:
        self.kinds = kinds

    def fit(self, X: Any, y: Any = None) -> Self:
        """Decide what each column is, and measure it."""
        if not find_spec("skrub"):
            raise ImportError(
                'TableEncoder needs the extra tables. In a clone of fastsvm, run: pip install ".[tables]"'
            )
        from fastsvm._tables.features import fitted_part
        from fastsvm._tables.kinds import gap_words, kind_of, stated_dates

        table = _as_table(X)
        if table.shape[1] == 1 and (separators := set(str(table.columns[0])) & set(";\t|")):
            raise ValueError(f"X has one column, {table.columns[0]!r}. Read its file with sep={separators.pop()!r}.")
        stated = self._stated_kinds(table)
        with all_or_nothing(self):
            self._names, self.n_features_in_ = table.columns.tolist(), table.shape[1]
            if all(isinstance(name, str) for name in self._names):
                self.feature_names_in_ = np.array(self._names, object)
            self._gap_words, self._parts, self.kinds_ = list(gap_words()), [], []
            for name, column in table.items():
                kind = stated.get(name) or kind_of(column, self._gap_words)
                if kind == "identifier" and table.shape[1] == 1 and column.dtype.kind in "iuf" and not stated:
                    kind = "number"  # there would be nothing else to learn from
                kind = stated_dates(column) if stated.get(name) == "date" else kind
                kind, form = ("date", kind) if "%" in kind or kind.endswith("first") else (kind, None)
                self._parts.append(part := fitted_part(column, kind, form, self._gap_words))
                self.kinds_.append("identifier" if kind == "text" and "vectorizer" not in part else kind)
            self._report_identifiers(stated)
        return self

    def _stated_kinds(self, table: Any) -> Mapping[Any, str]:
        if not isinstance(stated := {} if self.kinds is None else self.kinds, Mapping):
            raise ValueError(f"kinds must be a dict from the name of a column to its kind; got {stated!r}.")
        for name, kind in stated.items():
            if name not in table.columns:
                raise ValueError(f"kinds names {name!r}, which is not a column of X.")
            if not (isinstance(kind, str) and (kind in _KINDS or "%" in kind)):
                raise ValueError(f"The kind of {name!r} must be one of {_KINDS} or a date's format; got {kind!r}.")
        return stated

    def _report_identifiers(self, stated: Mapping[Any, str]) -> None:
        left_out = [name for name, kind in zip(self._names, self.kinds_, strict=True) if kind == "identifier"]
        if judged := [name for name in left_out if stated.get(name) != "identifier"]:
            message = (
                f"The columns {judged} are left out, because they seem only to identify the rows. To keep one, say "
                f"what it is, as in TableEncoder(kinds={{{judged[0]!r}: 'number'}})."
            )
            if len(left_out) == len(self._names):
                raise ValueError(f"{message} There is no other column.")
            warn(message)

    def transform(self, X: Any) -> Data:
        """The features of each column in turn. They are sparse if there are many words."""
        from fastsvm._tables.features import entries_of

        check_is_fitted(self)
        table, pieces, width, n_words = _as_table(X), [], 0, 0
        for column, kind, part in zip(self._columns(table), self.kinds_, self._parts, strict=True):
            rows, features, values = entries_of(column, kind, part, self._gap_words)
            pieces.append((rows, features + width, values))
            width += len(part["suffixes"])
            n_words += len(part["suffixes"]) * (kind in ("words", "text"))
        rows, features, values = map(np.concatenate, zip(*pieces, strict=True))
        wanted = getattr(self, "_sklearn_output_config", {}).get("transform", get_config()["transform_output"])
        if n_words > _WIDEST_DENSE and wanted == "default":
            return sp.csr_array((values, (rows.astype(np.int32), features.astype(np.int32))), (len(table), width))
        dense = np.zeros((len(table), width))
        dense[rows, features] = values
        return dense

    def _columns(self, table: Any) -> list[Any]:
        """Those that it was fitted on, by name unless one of the two tables has none. An identifier may be absent."""
        by_name = dict(table.items())
        needed = (name for name, kind in zip(self._names, self.kinds_, strict=True) if kind != "identifier")
        absent = [name for name in needed if name not in by_name]
        is_unnamed = [names == list(range(len(names))) for names in (self._names, list(by_name))]
        if not (absent or all(is_unnamed)):
            return [by_name.get(name) for name in self._names]
        if not any(is_unnamed):
            raise ValueError(f"X lacks the columns {absent}. It has {list(by_name)}.")
        validate_data(self, table, reset=False, skip_check_array=True)
        return list(by_name.values())

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """The name of each feature, which begins with that of its column."""
        check_is_fitted(self)
        names = getattr(self, "feature_names_in_", [f"x{column}" for column in range(self.n_features_in_)])
        names = zip(names if input_features is None else input_features, self._parts, strict=True)
        return np.array([f"{name}{suffix}" for name, part in names for suffix in part["suffixes"]], object)

    def _numbers_and_cells(self, X: Any) -> tuple[Array, Array]:
        """For an explanation: its columns as numbers that can be drawn, and as they were given."""
        from fastsvm._tables.cells import numbers_to_draw

        table = _as_table(X)
        numbers = np.full((len(table), self.n_features_in_), np.nan)
        cells = numbers.astype(object)
        for place, (column, kind, part) in enumerate(zip(self._columns(table), self.kinds_, self._parts, strict=True)):
            if column is not None:
                cells[:, place] = column.to_numpy(object)
                numbers[:, place] = numbers_to_draw(column, kind, part.get("form"))
        return numbers, cells

    def _with_its_kinds(self) -> "TableEncoder":
        """An unfitted encoder that takes each column for what this one did, however few rows it is given."""
        kinds = (part.get("form") or kind for kind, part in zip(self.kinds_, self._parts, strict=True))
        return clone(self).set_params(kinds=dict(zip(self._names, kinds, strict=True)))

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(released_pickles.upgraded_encoder(state))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        return tags


def _as_table(X: Any) -> Any:
    import pandas as pd

    if not isinstance(X, pd.DataFrame):
        if sp.issparse(X) or hasattr(type(X), "dask"):
            raise ValueError(f"TableEncoder takes a DataFrame or an array in memory; got {type(X).__name__}.")
        if len(np.shape(X)) != 2:
            raise ValueError(f"X must be a table of rows and columns; got shape {np.shape(X)}.")
        X = X.to_pandas() if hasattr(X, "to_pandas") else pd.DataFrame(X)  # the first is for Polars and Arrow
    if not all(X.shape):
        raise ValueError(f"X must be a table with at least one row and one column; got shape {X.shape}.")
    if not X.columns.is_unique:
        raise ValueError(f"X has several columns named {X.columns[X.columns.duplicated()][0]!r}. Rename them.")
    return X
