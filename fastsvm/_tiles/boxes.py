"""Finds which tiles of a narrow kernel hold only zeros.

In float32, an RBF or Laplacian value below 2**-36 is exactly zero. A *box* bounds the rows of a node of the k-d
tree. If two boxes are far enough apart, every kernel value between them is zero, and need not be computed.
"""

from dataclasses import dataclass

import numpy as np

from fastsvm._native.arrays import BATCH, PADDING, Array, Index, arange, chunks
from fastsvm._native.simd import VANISHING_EXPONENT
from fastsvm._tiles.kd_order import KDTree
from fastsvm._tiles.kernel_spec import RBF, KernelSpec
from fastsvm._tiles.points import Points

# To measure these again: python -m benchmarks.tuning covtype-30k covtype-93k
_BOXES = 256
_LEAST_BOX_ROWS = 64
_BOX_FEATURES = 64  # boxes use only this many features, which still gives a lower bound on a distance
MOST_DENSITY = 0.7  # skipping pays only if at most this share of the values is nonzero
_REACH = 1.05 * VANISHING_EXPONENT * np.log(2)  # gamma * distance beyond which a value is zero, with a margin
NO_BOXES = np.zeros((0, 0), np.uint64)  # in place of `Boxes.unions`, when no tile is skipped


@dataclass(frozen=True)
class Boxes:
    """The boxes of a training set. A set of boxes is a row of 64-bit words, with one bit for each box."""

    box_of: Array  # for each row of the data
    alone: Array  # for each box, the set that holds only that box
    near: Array  # for each box, the set of boxes with which it may have nonzero kernel values
    density: float  # the share of all pairs of rows that are in boxes near each other

    def unions(self, rows: Index, as_columns: bool) -> Array:
        """For each run of a request's rows, the set of their boxes; for each batch of its columns, of those near."""
        sets, group = (self.near, BATCH) if as_columns else (self.alone, PADDING)
        return np.bitwise_or.reduceat(sets[self.box_of[rows]], arange(0, len(rows), group))


def find_boxes(kernel: KernelSpec, points: Points, tree: KDTree) -> Boxes | None:
    """The boxes for a kernel of a distance, or None if too few values would be skipped."""
    rows = tree.rows
    most_used = np.argsort(-tree.feature_use, kind="stable")[:_BOX_FEATURES]
    features = np.sort(most_used[tree.feature_use[most_used] > 0])
    begins = tree.node_sizes > max(_LEAST_BOX_ROWS, len(rows) // _BOXES)
    box_of = np.zeros(len(points.dense), np.int32)
    box_of[rows] = boxes = begins.cumsum(dtype=np.int64)
    sizes = np.bincount(boxes)
    lows, highs = np.full((len(sizes), len(features)), np.inf), np.full((len(sizes), len(features)), -np.inf)
    for chunk in chunks(len(rows), len(features)):
        values = _coordinates(points, rows[chunk], features)
        present, starts = np.unique(boxes[chunk], return_index=True)
        lows[present] = np.minimum(lows[present], np.minimum.reduceat(values, starts))
        highs[present] = np.maximum(highs[present], np.maximum.reduceat(values, starts))
    near = _within_reach(kernel, lows, highs)
    density = int((near * sizes * sizes[:, None]).sum()) / len(rows) ** 2
    if density > MOST_DENSITY:
        return None
    return Boxes(box_of, _as_bits(np.eye(len(sizes), dtype=bool)), _as_bits(near), density)


def _coordinates(points: Points, rows: Index, features: Index) -> Array:
    """The sorted `features` of some rows, as a dense array. Sparse features are numbered after the dense ones."""
    width = points.dense.shape[1]
    dense = points.dense[np.ix_(rows, features[features < width])].astype(np.float64)
    if dense.shape[1] == len(features):
        return dense
    return np.hstack([dense, points.sparse_matrix()[rows][:, features[features >= width] - width].toarray()])


def _within_reach(kernel: KernelSpec, lows: Array, highs: Array) -> Array:
    """For each pair of boxes, whether the kernel may be nonzero between them."""
    distances = np.zeros((len(lows), len(lows)))
    with np.errstate(over="ignore", invalid="ignore"):
        for low, high in zip(lows.T, highs.T, strict=True):
            gaps = np.maximum(low - high[:, None], 0)
            distances += gaps * gaps if kernel.kind == RBF else gaps
        return ~(kernel.gamma * (distances + distances.T) > _REACH)


def _as_bits(members: Array) -> Array:
    return np.packbits(np.pad(members, ((0, 0), (0, -members.shape[1] % 64))), axis=1).view(np.uint64)
