"""A model drawn over the plane of its two features."""

import warnings
from typing import Any

import numpy as np
from scipy.ndimage import gaussian_filter
from sklearn.base import is_classifier, is_regressor

from fastsvm import _checks
from fastsvm._estimators.inputs import on_host, target_column
from fastsvm._estimators.table import TableEncoder
from fastsvm._model.pairs import class_pairs
from fastsvm._native.arrays import Array, Data, Vector, spaced, to_dense
from fastsvm._plot.common import MOST_LEGEND_ENTRIES, axes_or_new, colours, literal
from fastsvm.io._assembly import unwrapped

_GRID_SIDE = 300
_MOST_SCORES = 2e7
_MOST_RINGS = 400
_INK = "0.15"


def decision_boundary(model: Any, X: Any, y: Any = None, *, ax: Any = None) -> Any:
    """Draw a model of two features: its boundary (solid), margins (dashed) and support vectors (ringed).

    With three or more classes, each class's margin encloses the rows that score at least 1 in all of its binary
    problems. A one-class model has no margin. A regressor is drawn as its curve and epsilon tube if it has one
    feature, and as its contours if it has two. Of more than 400 support vectors, only 400 are ringed.

    Parameters
    ----------
    model : fitted estimator
        A fastsvm estimator, or a search or pipeline that ends in one. If X has more features, the pipeline's earlier
        steps must reduce them to two, which are then the axes. Otherwise a pipeline's support vectors are ringed
        only if X is the training data. `LinearSVC` and `LinearSVR` keep none.
    X : array-like or sparse matrix of shape (n_samples, n_features)
        The rows to draw.
    y : array-like of shape (n_samples,), optional
        Their labels or targets. By default the model's predictions are drawn.
    ax : matplotlib.axes.Axes, optional
        By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    scene = _Scene(model, X)
    svm = scene.svm
    points = scene.points
    y = svm.predict(scene.rows) if y is None else target_column(svm, on_host(y), len(points))
    classes = [] if is_regressor(svm) else svm.classes_.tolist() if is_classifier(svm) else [1, -1]
    if classes and not set(y.tolist()) & set(classes):
        raise ValueError(f"y holds none of the model's labels, which are {classes}.")
    ax = axes_or_new(ax)
    names = [literal(str(name)) for name in scene.names]
    size = float(np.clip(4000 / len(points), 3, 22))
    if points.shape[1] == 1:
        _draw_curve(ax, scene, y, size)
        names[1:] = ["target"]
    elif is_regressor(svm):
        _draw_surface(ax, scene, y, size)
    else:
        _draw_regions(ax, scene, classes)
        legend = [literal(str(label)) for label in classes] if is_classifier(svm) else ["inlier", "outlier"]
        _draw_labelled(ax, points, y, classes, legend, size)
    if points.shape[1] == 2:
        _ring(ax, scene.vectors[:, 0], scene.vectors[:, 1], size)
        ax.set_ylim(scene.ticks[1][[0, -1]])
    ax.set(xlim=scene.ticks[0][[0, -1]], xlabel=names[0], ylabel=names[1])
    if ax.get_legend_handles_labels()[0]:
        corner = _emptiest_corner(ax, points) if points.shape[1] == 2 else "best"
        ax.legend(loc=corner, fontsize="small", framealpha=0.85, markerscale=max(1, 12 / size) ** 0.5).set_zorder(6)
    return ax


class _Scene:
    """The rows and support vectors in X's own units, and a grid that covers them in the model's."""

    def __init__(self, model: Any, X: Any) -> None:
        self._steps, self.svm = unwrapped(model)
        if self.svm._is_precomputed():
            raise ValueError(
                "A precomputed kernel cannot score the points between the rows. Pass the kernel as a function."
            )
        if self.svm._fitted().has_many_outputs:
            raise ValueError("decision_boundary draws one output, and this model has many. Fit it to one column of y.")
        X = on_host(X)
        widths = (1, 2) if is_regressor(self.svm) else (2,)
        self.names = list(getattr(X, "columns", ["feature 1", "feature 2"]))
        is_raw = any(isinstance(step, TableEncoder) for step in self._steps)  # so it may have gaps and words
        if is_raw or (self._steps and np.shape(X)[1:] not in [(width,) for width in widths]):
            self.names = [f"component {place}" for place in (1, 2)]
            X = self._transformed(X)
            self._steps = []
        checked = _checks.matrix(X)
        if checked.shape[1] not in widths:
            raise ValueError(
                f"decision_boundary draws 2 features, but X has {checked.shape[1]}. Fit a model to two columns, "
                "or put PCA(2) before it in a pipeline."
            )
        self.points = _dense(checked)
        self.rows = self._transformed(X)
        if self.rows.shape[1] != self.svm.n_features_in_:
            raise ValueError(f"X has {self.rows.shape[1]} features, but the model has {self.svm.n_features_in_}.")
        self.vectors = self._support_vectors()
        side = int(np.clip(np.sqrt(_MOST_SCORES / len(self.svm.intercept_)), 50, _GRID_SIDE))
        self.ticks = [_covering(column, side) for column in np.vstack([self.points, self.vectors]).T]
        grid = np.column_stack([axis.ravel() for axis in np.meshgrid(*self.ticks)])
        self.grid = self._transformed(type(X)(grid, columns=X.columns) if hasattr(X, "iloc") else grid)

    def _transformed(self, X: Any) -> Data:
        for step in self._steps:
            X = step.transform(X)
        return X if hasattr(X, "shape") else np.asarray(X)

    def _support_vectors(self) -> Array:
        if not hasattr(self.svm, "support_vectors_"):
            return self.points[:0]
        vectors = _dense(self.svm.support_vectors_)
        if not self._steps:
            return vectors
        same_size = len(self.points) == self.svm.shape_fit_[0]
        trained_on = same_size and np.allclose(_dense(self.rows)[self.svm.support_], vectors)
        return self.points[self.svm.support_] if trained_on else self.points[:0]

    def on_grid(self, method: Any) -> Array:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "X does not have valid feature names")
            values = method(self.grid)
        return values.reshape(*map(len, self.ticks), *values.shape[1:])


def _dense(X: Data) -> Array:
    return np.asarray(on_host(to_dense(X)), np.float64)


def _covering(values: Vector, count: int) -> Vector:
    padding = 0.1 * (np.ptp(values) or max(1.0, abs(values[0])))
    return np.linspace(values.min() - padding, values.max() + padding, count)


def _emptiest_corner(ax: Any, points: Array) -> str:
    """Matplotlib's own choice takes the filled regions for data, and so finds every place equally full."""
    counts = np.histogram2d(points[:, 0], points[:, 1], 3, [ax.get_xlim(), ax.get_ylim()])[0]
    corners = {"upper right": (2, 2), "upper left": (0, 2), "lower right": (2, 0), "lower left": (0, 0)}
    return min(corners, key=lambda corner: counts[corners[corner]])


def _class_scores(scene: _Scene) -> Array:
    """At each point of the grid, each class's least score in its binary problems. That is 1 on its margin."""
    svm = scene.svm
    scores = scene.on_grid(lambda grid: svm._map_scores(grid, np.asarray))  # before any mix, which moves the margins
    if len(svm.intercept_) < 2:
        return scores * ([-1, 1] if is_classifier(svm) else [1, -1])
    if not svm._classes().pairwise:
        return scores
    first, second = class_pairs(count := len(svm.classes_))
    own = (np.concatenate([scores[..., first == k], -scores[..., second == k]], axis=-1) for k in range(count))
    return np.stack([values.min(axis=-1) for values in own], axis=-1)


def _draw_regions(ax: Any, scene: _Scene, classes: list[Any]) -> None:
    scores = _class_scores(scene)
    predicted = scene.on_grid(scene.svm.predict)
    # Scores give a smooth boundary, but votes and probabilities can overrule them.
    scores_decide = (np.array(classes)[scores.argmax(axis=-1)] == predicted).all()
    for place, (label, colour) in enumerate(zip(classes, colours(len(classes)), strict=True)):
        if scores_decide:
            lead = scores[..., place] - np.delete(scores, place, axis=-1).max(axis=-1)
        else:
            lead = gaussian_filter((predicted == label) - 0.5, 1.0)
        if lead.max() > 0:
            ax.contourf(*scene.ticks, lead, [0, lead.max()], colors=[colour], alpha=0.14)
        if place < len(classes) - 1:  # the last class borders only on those before it
            _contour(ax, scene, lead, 0, colors=_INK, linewidths=1.4, gid="boundary")
        if is_classifier(scene.svm):
            _contour(ax, scene, scores[..., place], 1, colors=[colour], linewidths=1.1, linestyles="--", gid="margin")


def _contour(ax: Any, scene: _Scene, values: Array, level: float, gid: str, **style: Any) -> None:
    if values.min() < level < values.max():
        ax.contour(*scene.ticks, values, [level], zorder=5, **style).set_gid(gid)


def _draw_labelled(ax: Any, points: Array, y: Array, classes: list[Any], names: list[str], size: float) -> None:
    unknown = np.ones(len(y), bool)
    for label, name, colour in zip(classes, names, colours(len(classes)), strict=True):
        unknown &= y != label
        legend = name if len(classes) <= MOST_LEGEND_ENTRIES else None
        ax.scatter(*points[y == label].T, size, color=colour, linewidths=0, label=legend, zorder=3)
        if legend is None and (y == label).any():
            behind = {"facecolor": "white", "edgecolor": colour, "alpha": 0.85, "pad": 1.5}
            ax.text(*np.median(points[y == label], axis=0), name, ha="center", size="small", bbox=behind, zorder=6)
    if unknown.any():
        ax.scatter(*points[unknown].T, size, color="0.5", linewidths=0, label="other labels", zorder=3)


def _draw_curve(ax: Any, scene: _Scene, y: Array, size: float) -> None:
    curve = scene.on_grid(scene.svm.predict)
    points = scene.points[:, 0]
    style = {"color": colours(1)[0], "linewidth": 0}
    ax.plot(*scene.ticks, curve, color=_INK, linewidth=1.4, label="prediction", zorder=5)
    # A model from LIBSVM's file has no measures of its fit, and only the default epsilon.
    if (epsilon := getattr(scene.svm, "epsilon", 0)) and not np.isnan(getattr(scene.svm, "duality_gap_", 0.0)).any():
        ax.fill_between(*scene.ticks, curve - epsilon, curve + epsilon, alpha=0.14, label="epsilon tube", **style)
    ax.scatter(points, y, size, zorder=3, **style)
    # A model keeps no targets, so only those of its support vectors that are among the rows can be placed.
    may_be_training = len(scene.vectors) and len(points) == scene.svm.shape_fit_[0]
    if may_be_training and np.array_equal(points[support := scene.svm.support_], scene.vectors[:, 0]):
        _ring(ax, points[support], y[support], size)


def _draw_surface(ax: Any, scene: _Scene, y: Array, size: float) -> None:
    surface = ax.contourf(*scene.ticks, scene.on_grid(scene.svm.predict), 14)
    style = {"cmap": surface.cmap, "norm": surface.norm, "edgecolors": "white", "linewidths": 0.4, "zorder": 3}
    ax.scatter(*scene.points.T, size, y, **style)
    ax.figure.colorbar(surface, ax=ax, label="prediction")


def _ring(ax: Any, across: Vector, up: Vector, size: float) -> None:
    """Thousands of rings would hide everything else, so of those only an even sample is drawn."""
    if count := len(across):
        some = np.argsort(across)[spaced(count, _MOST_RINGS)] if count > _MOST_RINGS else slice(None)
        label = f"{len(across[some])} of the {count:,} " * (count > _MOST_RINGS) + "support vectors"
        style = {"facecolors": "none", "edgecolors": _INK, "linewidths": 0.4 + size / 50, "zorder": 4}
        ax.scatter(across[some], up[some], 3.5 * size, label=label, **style)
