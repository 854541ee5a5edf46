r"""
Kernels and margins
===================

What does a support vector machine fit, and what do ``C``, the kernel and ``gamma`` change? This example shows each on
two features, where you can see the answer.

Hard and soft margins
---------------------

With labels :math:`y_i = \pm 1`, a linear SVM scores a row by :math:`f(x) = w \cdot x + b`. The boundary is :math:`f =
0`, and the margin is the band between :math:`f = -1` and :math:`f = 1`, of width :math:`2 / \lVert w \rVert`. The fit
minimises

.. math:: \tfrac12 \lVert w \rVert^2 + C \sum_i \max(0,\ 1 - y_i f(x_i)).

The first term widens the band. The second charges ``C`` for each unit by which a row falls short of its own side. An
infinite ``C`` is the hard margin. No row may enter the band, so one stray row tilts and narrows it, and classes that
overlap have no solution. A smaller ``C`` lets rows in, and the boundary follows the bulk of the data. ``NuSVC`` draws
the same family of boundaries, but you give it a bound on the share of the rows that lie inside the band.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import make_blobs, make_circles, make_moons
from sklearn.preprocessing import scale

from fastsvm import SVC, SVCCV, kernels, plot


def draw(models, X, y):
    """Draw each fitted model in a panel, under its title. The support vectors are ringed."""
    _, axes = plt.subplots(1, len(models), figsize=(3.2 * len(models), 3.4), layout="constrained")
    for ax, (title, model) in zip(axes, models.items(), strict=True):
        plot.decision_boundary(model, X, y, ax=ax).set(title=title, xlabel="", ylabel="", xticks=[], yticks=[])
        ax.get_legend().remove()


X, y = make_blobs(60, centers=[(-1.6, -0.8), (1.6, 0.8)], cluster_std=0.65, random_state=4)
X, y = np.vstack([X, [-0.1, 1.1]]), np.append(y, 0)  # one stray row
draw({f"C = {C}": SVC(kernel="linear", C=C).fit(X, y) for C in (np.inf, 1, 0.03)}, X, y)

# %%
# Some texts write the linear kernel as :math:`x \cdot z + c`. All that the constant could do is shift every score
# alike, and the bias :math:`b` does that already, at no cost. So the model does not depend on it, and there is
# nothing to tune. It does matter inside a polynomial or sigmoid kernel, and in solvers that penalise the bias, as
# ``LinearSVC`` does.

plain, shifted = (SVC(kernel=kernels.Linear(coef0=c), tol=1e-6).fit(X, y) for c in (0, 100))
print(np.allclose(plain.decision_function(X), shifted.decision_function(X), atol=1e-3))

# %%
# Only the support vectors matter
# -------------------------------
#
# The best :math:`w` is a weighted sum of rows, :math:`\sum_i \alpha_i y_i x_i`. A row beyond the margin costs
# nothing, and still costs nothing after a small move of the boundary, so its :math:`\alpha_i` is 0. A row on the
# margin has one between 0 and ``C``, and a row inside it has ``C``. Those are the support vectors, and a fit to them
# alone gives the same model.
#
# A model stores only its support vectors, and the time to predict grows with their number. If nearly every row is one,
# then the labels are very noisy, ``C`` is too small or ``gamma`` is too large.

X, y = make_moons(300, noise=0.15, random_state=0)
full = SVC(C=10, gamma=1, tol=1e-6).fit(X, y)
reduced = SVC(C=10, gamma=1, tol=1e-6).fit(X[full.support_], y[full.support_])
draw({f"fitted to all {len(X)} rows": full, f"to its {len(full.support_)} support vectors": reduced}, X, y)

# %%
# A kernel is a dot product somewhere else
# ----------------------------------------
#
# No line separates two rings. But lift each point to :math:`(x_1^2,\ \sqrt2\, x_1 x_2,\ x_2^2)`, and a plane does,
# because the squared radius is now a sum of coordinates. The fit uses rows only through their dot products, and that
# of two lifted rows is :math:`(x \cdot z)^2`. So the lift need never be computed: that kernel finds the same plane.
# The lift behind the RBF kernel has infinitely many dimensions, and a kernel value still costs one pass over the
# features.

X, y = make_circles(200, factor=0.45, noise=0.06, random_state=0)
lifted = np.column_stack([X[:, 0] ** 2, X[:, 1] ** 2, np.sqrt(2) * X[:, 0] * X[:, 1]])
plane = SVC(kernel="linear", C=100, tol=1e-6).fit(lifted, y)
curve = SVC(kernel="poly", degree=2, gamma=1, C=100, tol=1e-6).fit(X, y)
print(np.allclose(plane.decision_function(lifted), curve.decision_function(X), atol=1e-3))

_, (left, right) = plt.subplots(1, 2, figsize=(8, 3.8), layout="constrained")
plot.decision_boundary(curve, X, y, ax=left).set(title="the rings", xlabel="$x_1$", ylabel="$x_2$")
right.scatter(lifted[:, 0], lifted[:, 1], 14, np.where(y, "tab:orange", "tab:blue"))
right.set(title="two of their lifted coordinates", xlabel="$x_1^2$", ylabel="$x_2^2$")

# %%
# The kernels side by side
# ------------------------
#
# The RBF kernel can take any smooth shape, and the Laplacian kernel adds corners. The sigmoid kernel is not always a
# dot product, so its fit may be only a local optimum.

X, y = make_moons(200, noise=0.2, random_state=0)
X = scale(X)
choices = {
    "linear": kernels.Linear(),
    "polynomial": kernels.Polynomial(degree=3, gamma=0.5, coef0=1),
    "RBF": kernels.RBF(gamma=1),
    "Laplacian": kernels.Laplacian(gamma=0.5),
    "sigmoid": kernels.Sigmoid(gamma=0.3, coef0=-1),
}
draw({name: SVC(kernel=kernel, C=5).fit(X, y) for name, kernel in choices.items()}, X, y)

# %%
# Gamma
# -----
#
# With the RBF kernel, a support vector reaches about :math:`1 / \sqrt\gamma`. If that is too far, the boundary is
# nearly straight. If it is too short, each row gets an island of its own. The default, ``gamma="scale"``, makes the
# reach comparable to the distance between two typical rows.

X, y = make_moons(2150, noise=0.3, random_state=1)
models = [SVC(C=5, gamma=gamma).fit(X[:150], y[:150]) for gamma in (0.03, 1, 50)]
draw({f"gamma = {m.gamma}: {m.score(X[150:], y[150:]):.0%} on new rows": m for m in models}, X[:150], y[:150])

# %%
# Let a search choose
# -------------------
#
# Good cells lie along a diagonal, because a larger ``C`` makes up for a smaller ``gamma``.

search = SVCCV(kernels=["rbf"], prune=False).fit(X[:1000], y[:1000])
plot.search_heatmap(search)
plt.show()
# sphinx_gallery_thumbnail_number = 2
