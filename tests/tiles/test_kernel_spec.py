"""The record of each kernel agrees with its public class and with its values."""

import numpy as np
import pytest
import scipy.sparse as sp
from samples import rows

from fastsvm import _checks, kernels
from fastsvm._native.arrays import FLOAT32
from fastsvm._native.threads import ThreadPool
from fastsvm._tiles import kernel_spec
from fastsvm._tiles.bounds import KernelBounds
from fastsvm._tiles.evaluator import Evaluator
from fastsvm._tiles.kernel_spec import KERNELS
from fastsvm._tiles.points import Layout

CLASSES = {cls._name: cls for cls in map(vars(kernels).get, kernels.__all__) if hasattr(cls, "_name")}
PARAMETERS = {"gamma": 0.02, "coef0": 0.5, "degree": 2}


def test_every_kernel_has_a_class_with_the_parameters_that_it_uses():
    found = {name: cls()._parameters().keys() & PARAMETERS.keys() for name, cls in CLASSES.items()}
    assert found == {name: set(kind.uses) for name, kind in KERNELS.items()}


@pytest.mark.parametrize("number", ["LINEAR", "POLYNOMIAL", "SIGMOID", "RBF", "LAPLACIAN", "TANIMOTO", "CHI_SQUARED"])
def test_the_numbers_follow_the_records(number):
    assert kernel_spec.KINDS[getattr(kernel_spec, number)].name[:3] == number[:3].lower()


@pytest.mark.parametrize("density", [1, 0.1])
@pytest.mark.parametrize("name", KERNELS)
def test_values_keep_to_the_size_and_the_rounding_error_that_the_record_gives(name, density):
    X = sp.csr_array(abs(rows(131, 70, density)[0]))
    kernel = CLASSES[name](**{key: PARAMETERS[key] for key in KERNELS[name].uses})
    spec = _checks.kernel_spec(name, **PARAMETERS)
    assert kernel._spec() == spec
    points = Layout.choose(X, spec.length_scale).split(X)
    bounds = KernelBounds.measure(spec, points, np.arange(131), spec.by_distance)
    with ThreadPool(1) as pool:
        block = Evaluator(bounds, points.sparse_width, FLOAT32).block(points, np.arange(131), pool)[:, :131]
    assert (abs(kernel(X)) <= np.outer(bounds.sqrt_diagonal, bounds.sqrt_diagonal) * (1 + 1e-12)).all()
    assert (abs(block - kernel(X)) <= np.outer(*[bounds.error_factors(FLOAT32)] * 2)).all()
