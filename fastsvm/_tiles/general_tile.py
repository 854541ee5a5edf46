"""The two stages of a tile for the kernels that have no tile of their own, and for combinations of kernels.

The first stage makes each comparison of the dense parts that some factor needs, once: a dot product or a squared
distance, which with the rows' lengths give each other; an L1 distance; and a chi-squared distance. The second follows a
table of the factors. The rows are never centred or scaled, so that all the factors can read one copy of them.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastsvm._native import simd
from fastsvm._native.arrays import BATCH, Array, arange
from fastsvm._native.jit import helper
from fastsvm._native.simd import add_product, element, lanes, load
from fastsvm._tiles import kernel_spec as kinds
from fastsvm._tiles.comparisons import LOG2_E, PANEL, REGISTER_BLOCKS, add_sparse_parts, apply_kernel
from fastsvm._tiles.kernel_spec import ABSOLUTE_DIFFERENCES, CHI_SQUARES, PRODUCTS, SQUARED_DIFFERENCES, KernelSpec
from fastsvm._tiles.packing import Packed

GENERAL = "general"  # in place of a comparison, for these kernels
N_COMPARISONS = 3  # each has a tile of its own
_UNUSED = -1


class Formula(NamedTuple):
    """A kernel as the compiled code takes it."""

    euclidean: int  # PRODUCTS, SQUARED_DIFFERENCES, or unused
    has_l1: bool
    has_chi_squared: bool
    factors: Array  # the kind, gamma, coef0 and degree of each; and for the last of each term, the term's weight

    @classmethod
    def of(cls, kernel: KernelSpec, comparison: int) -> "Formula":
        factors = [(*k[:4], weight * (i == len(ks))) for weight, ks in kernel.as_terms for i, k in enumerate(ks, 1)]
        euclidean = comparison if kernel.compares(PRODUCTS, SQUARED_DIFFERENCES) else _UNUSED
        has_l1 = kernel.compares(ABSOLUTE_DIFFERENCES)
        return cls(euclidean, has_l1, kernel.compares(CHI_SQUARES), np.array(factors, float))

    @property
    def passes(self) -> float:
        """The cost of the comparisons, in dot products."""
        return (self.euclidean != _UNUSED) + 2 * self.has_l1 + 6 * self.has_chi_squared


def completed(packed: Packed, formula: Formula) -> Packed:
    """With three runs of `norms`: the squared lengths, those of the sparse parts alone, and the L1 lengths of those."""
    if formula.has_chi_squared and min(packed.dense.min(initial=0), packed.values.min(initial=0)) < 0:
        raise ValueError(
            "The chi-squared kernel is for histograms, so X must have no negative value. Scaling can make some: use "
            'Normalizer("l1") or MaxAbsScaler in place of other scalers or of --scale.'
        )
    norms = np.zeros((3, len(packed.norms)), packed.norms.dtype)
    if len(packed.values):
        owners = arange(norms.shape[1]).repeat(np.diff(packed.starts))
        norms[1:] = [np.bincount(owners, each, norms.shape[1]) for each in (packed.values**2, np.abs(packed.values))]
    norms[0] = packed.norms + norms[1]
    return packed._replace(norms=norms.ravel())


_products, _squares, _absolutes, _chi_squares = (
    REGISTER_BLOCKS[each] for each in (PRODUCTS, SQUARED_DIFFERENCES, ABSOLUTE_DIFFERENCES, CHI_SQUARES)
)


@helper
def compare_dense_parts(tile: Array, operands: tuple[Array, int, Array, int, int, int], formula: Formula) -> None:
    """The `operands` are the arguments of a register block that follow its tile."""
    size = (BATCH + 1) * lanes(tile, PANEL)
    if formula.euclidean == PRODUCTS:
        _products(tile, *operands)
    elif formula.euclidean == SQUARED_DIFFERENCES:
        _squares(tile, *operands)
    if formula.has_l1:
        _absolutes(tile[size:], *operands)
    if formula.has_chi_squared:
        _chi_squares(tile[2 * size :], *operands)


@partial(helper, inline=True)
def _norms(rows: Packed, first_row: int, columns: Packed, column: int, run: int) -> Any:
    ours = load(rows.norms, run * (len(rows.norms) // 3) + first_row, PANEL)
    return simd.add(ours, element(columns.norms, run * (len(columns.norms) // 3) + column))


@partial(helper, inline=True)
def kernel_values(
    tile: Array,
    rows: Packed,
    first_row: int,
    columns: Packed,
    column: int,
    slots: Array,
    expanded: Array,
    formula: Formula,
) -> Any:
    """The values of a column with a panel. Where either of two entries is zero, both distances gain |x + y|."""
    width = lanes(tile, PANEL)
    place = column % BATCH * width
    size = (BATCH + 1) * width
    dot = chi_squared = zero = simd.filled(tile, 0, PANEL)
    l1 = sparse_lengths = _norms(rows, first_row, columns, column, 2)
    if len(columns.starts):
        if formula.euclidean != _UNUSED:
            dot = add_sparse_parts(dot, columns, column, slots, expanded, False)
        if formula.has_l1:
            l1 = add_sparse_parts(l1, columns, column, slots, expanded, True)
        if formula.has_chi_squared:
            for entry in range(element(columns.starts, column), element(columns.starts, column + 1)):
                x = load(expanded, element(slots, element(columns.features, entry)) * width, PANEL)
                y = element(columns.values, entry)
                chi_squared = simd.add_chi_squared(simd.subtract(chi_squared, simd.add(x, y)), x, y)
    chi_squared = simd.add(simd.add(chi_squared, sparse_lengths), load(tile, 2 * size + place, PANEL))
    l1 = simd.add(l1, load(tile, size + place, PANEL))
    squares = _norms(rows, first_row, columns, column, 0)
    if formula.euclidean == PRODUCTS:
        dot = simd.add(dot, load(tile, place, PANEL))
        distance = add_product(squares, dot, -2.0)
    else:
        distance = add_product(_norms(rows, first_row, columns, column, 1), dot, -2.0)
        distance = simd.add(distance, load(tile, place, PANEL))
        dot = simd.multiply(simd.subtract(squares, distance), 0.5)

    total = zero
    term = simd.add(zero, 1.0)
    for at in range(0, formula.factors.size, 5):
        kind = int(element(formula.factors, at))
        gamma = element(formula.factors, at + 1)
        if kind == kinds.TANIMOTO:  # two rows of zeros are equal, and so have a value of 1
            values = simd.where_greater(squares, 0.0, simd.divide(dot, simd.subtract(squares, dot)), 1.0)
        elif kind >= kinds.RBF:
            apart = distance if kind == kinds.RBF else l1 if kind == kinds.LAPLACIAN else chi_squared
            values = simd.decay(apart, -gamma * LOG2_E)
        else:
            degree = int(element(formula.factors, at + 3))
            values = apply_kernel(dot, kind, gamma, element(formula.factors, at + 2), degree)
        term = simd.multiply(term, values)
        if element(formula.factors, at + 4) > 0:
            total = add_product(total, term, element(formula.factors, at + 4))
            term = simd.add(zero, 1.0)
    return total
