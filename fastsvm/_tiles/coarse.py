"""A coarse copy of wide rows, from which RBF values come several times sooner, with errors of a known size.

Each row is centred, scaled so that gamma is 1, rotated at random and rounded to small integers, with a step of its
own. The rotation changes no distance, and spreads a row evenly over its features, so that its step can be small. The
integers have 8 bits if the CPU can multiply those, and otherwise 12. Rows that are bytes already, as pixels are, keep
their own grid and lose nothing. See "Wide data" in docs/solver.md.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastsvm import _costs
from fastsvm._native.arrays import FLOAT32, Array, Index, Vector, aligned_empty, arange, chunk_rows, spaced
from fastsvm._native.jit import compiled
from fastsvm._native.machine import HAS_INT8_MULTIPLY_ADD, HAS_INT16_MULTIPLY_ADD
from fastsvm._native.threads import ThreadPool
from fastsvm._tiles.bounds import KernelBounds
from fastsvm._tiles.boxes import NO_BOXES
from fastsvm._tiles.comparisons import COARSE
from fastsvm._tiles.evaluator import Evaluator
from fastsvm._tiles.kernel_spec import RBF
from fastsvm._tiles.packing import Packed
from fastsvm._tiles.points import Points, SparsePart
from fastsvm._tiles.quantisation import MOST_STEPS

_INTEGER = np.dtype(np.int8 if HAS_INT8_MULTIPLY_ADD else np.int16)
_MOST_STEPS = 127 if HAS_INT8_MULTIPLY_ADD else MOST_STEPS
_OFFSET = 128 if HAS_INT8_MULTIPLY_ADD else 0  # the 8-bit instruction takes one factor without a sign
_DEVIATIONS = 5.0  # in a bound on an error
_ANGLE_SPREAD = 0.15  # radians
_LEAST_GAIN = 1.6  # in the speed of a value
_LEAST_SAMPLE = 64  # rows
_FARTHEST = 1024  # a squared length; beyond it, the square of a rounding error is no longer small
_N_TERMS = 4


@dataclass(frozen=True, kw_only=True)
class CoarsePoints(Points):
    """`dense` has the integers, of which each int32 holds two or four."""

    terms: Array  # for each row: its squared length, its step, the sum of its integers times the step, its deviation

    @property
    def deviations(self) -> Vector:
        """The standard deviation of the error in one feature of each row. It is not finite if that is unknown."""
        return self.terms[:, 3].astype(np.float64)


def product_errors(row_deviations: Array, column_variance: Array | float, squared_norm: Array | float) -> Array:
    """Bounds on the errors of K[rows, columns] @ weights, from the `deviations` of the rows and the columns.

    `column_variance` is the sum of (weights * deviations)**2, and `squared_norm` is weights'K weights. A row's own
    error moves it along the score's slope, which is at most sqrt(2 * squared_norm). The errors of the columns are
    independent, and the slope of one kernel value is at most sqrt(2 / e).
    """
    return np.asarray(_DEVIATIONS * np.sqrt(2 * squared_norm * row_deviations**2 + 2 / math.e * column_variance))


class _Rounding(NamedTuple):
    """A row x becomes (x - centre) * factors, is rotated, and is rounded.

    Each pass of the rotation turns every pair of features that lie half a row apart, and then interleaves the halves,
    as a Hadamard transform does. But the angles vary at random: if they were all 45 degrees, a row with one large
    feature would become many of one size, and their rounding errors would be alike.
    """

    centre: Vector
    factors: Vector
    turns: Array  # (passes, 2, pairs), with the cosines and the sines
    step: float  # of all the rows, or 0 if each has its own
    root_gamma: float


class CoarseEvaluator(Evaluator):
    """Its methods take `CoarsePoints`: `self.points`, or those that `rounded` makes from others of the same layout."""

    def __init__(self, bounds: KernelBounds, points: Points, pool: ThreadPool) -> None:
        super().__init__(bounds, 0, FLOAT32)
        self.row_bytes = self.bytes_for(points)
        self.value_ns = _costs.coarse_value_ns(self.row_bytes)
        self._depth = self.row_bytes // 4 - _N_TERMS
        self._variant = COARSE, False
        self._kernel = bounds.kernel._replace(gamma=1.0)
        width = self._depth * 4 // _INTEGER.itemsize
        sampled = spaced(len(points.dense), max(_LEAST_SAMPLE, chunk_rows(width)))
        sample = np.zeros((len(sampled), width))
        sample[:, : len(bounds.centre)] = points.dense[sampled]
        if points.sparse_width:
            sample[:, len(bounds.centre) :][:, : points.sparse_width] = points.sparse_matrix()[sampled].toarray()
        root = math.sqrt(bounds.kernel.gamma)
        if HAS_INT8_MULTIPLY_ADD and np.ptp(sample, axis=0).max() < 255.5 * bounds.step:
            middle = sample.min(axis=0) + 128 * bounds.step
            self._rounding = _Rounding(
                middle, np.full(width, root), np.zeros((0, 2, 0), FLOAT32), root * bounds.step, root
            )
            self.points = self.rounded(points, pool)
            if np.isfinite(self.points.deviations).all():
                return
        random = np.random.default_rng(0)
        factors = random.choice([-root, root], width)
        angles = np.pi / 4 + random.uniform(-_ANGLE_SPREAD, _ANGLE_SPREAD, ((width - 1).bit_length(), width // 2))
        turns = np.stack([np.cos(angles), np.sin(angles)], axis=1).astype(FLOAT32)
        centre = np.append(bounds.centre, sample[:, len(bounds.centre) :].mean(axis=0))
        self._rounding = _Rounding(centre, factors, turns, 0.0, root)
        self.points = self.rounded(points, pool)

    @classmethod
    def beats(cls, exact: Evaluator, bounds: KernelBounds, points: Points) -> bool:
        """Whether this kernel and this CPU have coarse values, and they are quick enough to be worth their errors."""
        suits = bounds.kernel.kind == RBF and bounds.fits_float32 and bounds.is_mostly_compact()
        suits &= bounds.kernel.gamma * bounds.largest_square <= _FARTHEST
        least_ns = max(_costs.COSTLY_NS, _LEAST_GAIN * _costs.coarse_value_ns(cls.bytes_for(points)))
        return suits and HAS_INT16_MULTIPLY_ADD and exact.value_ns * exact.density >= least_ns

    @staticmethod
    def bytes_for(points: Points) -> int:
        """The size of one rounded row, with its terms."""
        return 4 * (_N_TERMS + math.ceil((points.dense.shape[1] + points.sparse_width) * _INTEGER.itemsize / 4))

    def rounded(self, points: Points, pool: ThreadPool) -> CoarsePoints:
        count = len(points.dense)
        width = len(self._rounding.centre)
        words = np.empty((count, self._depth), np.int32)
        terms = np.empty((count, _N_TERMS), FLOAT32)

        def round_some(first: int, last: int) -> None:
            X, rows = points.readable(arange(first, last))
            _round(X, rows, points.sparse, points.sparse_width, first, self._rounding, words.view(_INTEGER), terms)

        pool.split(round_some, count, _costs.PACK_NS * width, chunk_rows(width))
        return CoarsePoints(words, terms=terms)

    def _pack(
        self, points: Points, indices: Index, size: int, group: int, as_columns: bool, pool: ThreadPool | None = None
    ) -> Packed:
        """`norms` has a run for each of the first three terms. Unused places repeat the first rows."""
        assert isinstance(points, CoarsePoints)
        taken = np.resize(indices, size)
        dense = aligned_empty((size // group, self._depth, group), np.int32)
        flipped = 0 if as_columns else int(np.full(4, _OFFSET, np.uint8).view(np.int32)[0])
        _interleave(points.dense, taken, flipped, dense)
        factor = -2.0 if as_columns else 1.0
        terms = points.terms[taken, :3] * np.array([1, factor, -_OFFSET * factor], FLOAT32)
        starts, features, _ = points.sparse
        return Packed(dense, terms.T.ravel(), starts, features, np.zeros(0, FLOAT32), len(indices), NO_BOXES)


@compiled()
def _interleave(words: Array, rows: Index, flipped: int, dense: Array) -> None:
    groups, depth, group_size = dense.shape
    for group in range(groups):
        for lane in range(group_size):
            row = rows[group * group_size + lane]
            for word in range(depth):
                dense[group, word, lane] = words[row, word] ^ flipped


@compiled(dtype_args=1, reorder_sums=True)
def _round(
    X: Array,
    rows: Index,
    sparse: SparsePart,
    sparse_width: int,
    first: int,
    rounding: _Rounding,
    integers: Array,
    terms: Array,
) -> None:
    """Round the points from number `first` on, whose dense parts are X[rows]."""
    centre, factors, turns, common_step, root_gamma = rounding
    width = len(centre)
    half = np.uint64(width // 2)
    whole = np.empty(width)
    values = np.empty(width, np.float32)
    mixed = np.empty(width, np.float32)
    for point in range(first, first + len(rows)):
        row = rows[point - first]
        for feature in range(X.shape[1]):
            whole[feature] = X[row, feature]
        for feature in range(np.uint64(X.shape[1]), np.uint64(width)):
            whole[feature] = 0.0
        unseen = 0.0  # the squares in columns that no other row has, which share the last sparse feature
        for entry in range(sparse.starts[point], sparse.starts[point + 1]) if sparse_width else range(0):
            if sparse.features[entry] == sparse_width - 1:
                unseen += (root_gamma * sparse.values[entry]) ** 2
            else:
                whole[X.shape[1] + sparse.features[entry]] = sparse.values[entry]
        for feature in range(width):
            values[feature] = (whole[feature] - centre[feature]) * factors[feature]
        for turn in range(len(turns)):
            for k in range(half):
                cosine, sine = turns[turn, 0, k], turns[turn, 1, k]
                mixed[k + k] = cosine * values[k] + sine * values[k + half]
                mixed[k + k + np.uint64(1)] = sine * values[k] - cosine * values[k + half]
            values, mixed = mixed, values

        bits = np.int32(0)  # of the greatest magnitude, because a maximum of integers vectorises
        for feature in range(width):
            bits = max(bits, np.int32(np.float32(values[feature]).view(np.int32) & 0x7FFFFFFF))
        # Steps that differ a little keep near copies of a row from being rounded alike.
        spread = 1 + point * 0.6180339887498949 % 1 / 16
        step = np.float32(common_step or (np.int32(bits).view(np.float32) + 1e-15) * spread / _MOST_STEPS)
        per_step = np.float32(1) / step
        total = squares = squared_error = np.float64(0)
        for feature in range(width):
            scaled = values[feature] * per_step
            integer = np.rint(scaled)
            integer = np.float32(_MOST_STEPS) if integer > _MOST_STEPS else integer
            integer = np.float32(-1 - _MOST_STEPS) if integer < -1 - _MOST_STEPS else integer
            integers[point, feature] = np.int32(integer)
            total += np.float64(integer)
            squares += np.float64(integer * integer)
            squared_error += np.float64((scaled - integer) ** 2)
        # Every distance from this row would gain its squared error, so that is taken off.
        terms[point, 0] = (squares - squared_error) * step * step + unseen
        terms[point, 1] = step
        terms[point, 2] = total * step
        of_float32 = 2.0**-22 * width * (_MOST_STEPS * step) ** 2
        on_grid = squared_error < 1e-9 * width  # off a common grid, the errors of the features are not independent
        terms[point, 3] = step / math.sqrt(12) if not common_step else of_float32 if on_grid else np.inf
