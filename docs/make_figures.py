"""Draws the figures of guide.md into figures/. Run it as: python docs/make_figures.py"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from PIL import Image
from sklearn.datasets import make_blobs, make_circles, make_classification, make_moons
from sklearn.model_selection import ShuffleSplit, cross_val_score

from fastsvm import SVC, SVCCV, SVR, OneClassSVM, kernels, plot

FOLDER = Path(__file__).parent / "figures"
BLUE, ORANGE = "tab:blue", "tab:orange"


def panels(count, height=3.4, width=3.4):
    return plt.subplots(1, count, figsize=(width * count, height), layout="constrained")


def draw(ax, model, X, y, title):
    plot.decision_boundary(model, X, y, ax=ax)
    ax.set(title=title, xlabel="", ylabel="", xticks=[], yticks=[])
    ax.get_legend().remove()


def two_clouds():
    return make_blobs(60, centers=[(-1.6, -0.8), (1.6, 0.8)], cluster_std=0.65, random_state=4)


def margins():
    X, y = two_clouds()
    X, y = np.vstack([X, [-0.1, 1.1]]), np.append(y, 0)
    figure, axes = panels(3)
    for ax, C, name in zip(axes, [np.inf, 1, 0.03], ["hard, C = ∞", "soft, C = 1", "softer, C = 0.03"], strict=True):
        model = SVC(kernel="linear", C=C).fit(X, y)
        draw(
            ax,
            model,
            X,
            y,
            f"{name}\nwidth {2 / np.linalg.norm(model.coef_):.2f}, {len(model.support_)} support vectors",
        )
    return figure


def support_vectors():
    X, y = make_moons(300, noise=0.15, random_state=0)
    full = SVC(C=10, gamma=1, tol=1e-6).fit(X, y)
    kept = full.support_
    reduced = SVC(C=10, gamma=1, tol=1e-6).fit(X[kept], y[kept])
    figure, (left, right) = panels(2, width=4.4)
    draw(left, full, X, y, f"fitted to all {len(X)} rows")
    # The same rows give both panels the same extent; then all but the support vectors are hidden.
    draw(right, reduced, X, y, f"fitted to its {len(kept)} support vectors alone")
    for dots in right.collections:
        if dots.get_label() in ("0", "1"):
            dots.set_offsets(X[kept][y[kept] == int(dots.get_label())])
    return figure


def rings():
    X, y = make_circles(200, factor=0.45, noise=0.06, random_state=0)
    lifted = np.column_stack([X[:, 0] ** 2, np.sqrt(2) * X[:, 0] * X[:, 1], X[:, 1] ** 2])
    flat = SVC(kernel="linear", C=100).fit(lifted, y)
    figure = plt.figure(figsize=(11, 4), layout="constrained")
    left, middle, right = (
        figure.add_subplot(131),
        figure.add_subplot(132, projection="3d", computed_zorder=False),
        figure.add_subplot(133),
    )
    dots = np.where(y == 1, ORANGE, BLUE)
    left.scatter(*X.T, 20, dots, linewidths=0)
    left.set(title="no line separates the rings", xlabel="$x_1$", ylabel="$x_2$", xticks=[], yticks=[], box_aspect=1)

    (w1, w2, w3), (b,) = flat.coef_[0], flat.intercept_
    up, along = np.meshgrid([-0.9, 0.9], [-0.15, 0.7])
    middle.plot_surface(
        along, -(b + w1 * along + w2 * up) / w3, up, color="0.5", alpha=0.35, shade=False, edgecolor="0.15"
    )
    middle.scatter(*lifted[:, [0, 2, 1]].T, s=14, c=dots, linewidths=0, depthshade=False)
    middle.set(title="lifted, a plane does", xticklabels=[], yticklabels=[], zticklabels=[])
    for axis, label in zip(
        (middle.xaxis, middle.yaxis, middle.zaxis), ("$x_1^2$", "$x_2^2$", r"$\sqrt{2}\,x_1 x_2$"), strict=True
    ):
        axis.set_label_text(label)
        axis.labelpad = -10
    middle.view_init(elev=18, azim=-50)

    draw(
        right,
        SVC(kernel=kernels.Polynomial(degree=2), C=100).fit(X, y),
        X,
        y,
        r"the kernel $(x \cdot z)^2$ finds the same plane",
    )
    left.set(xlim=right.get_xlim(), ylim=right.get_ylim())
    right.set_box_aspect(1)
    return figure


def four_kernels():
    X, y = make_moons(200, noise=0.2, random_state=0)
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    choices = {
        "linear": kernels.Linear(),
        "polynomial, degree 3": kernels.Polynomial(degree=3, gamma=0.5, coef0=1),
        "RBF, gamma 1": kernels.RBF(gamma=1),
        "sigmoid, gamma 0.3, coef0 -1": kernels.Sigmoid(gamma=0.3, coef0=-1),
    }
    figure, axes = panels(4, height=3, width=2.8)
    for ax, (name, kernel) in zip(axes, choices.items(), strict=True):
        draw(ax, SVC(kernel=kernel, C=5).fit(X, y), X, y, name)
    return figure


def gammas():
    X, y = make_moons(2150, noise=0.3, random_state=1)
    figure, axes = panels(3)
    for ax, gamma in zip(axes, [0.03, 1, 50], strict=True):
        model = SVC(C=5, gamma=gamma).fit(X[:150], y[:150])
        scores = f"{model.score(X[:150], y[:150]):.0%} on these rows, {model.score(X[150:], y[150:]):.0%} on new ones"
        draw(ax, model, X[:150], y[:150], f"gamma = {gamma}\n{scores}")
    return figure


def when_linear():
    """A curved boundary in two features, which more and more weakly informative features join."""
    rng = np.random.default_rng(0)
    curved, y = make_moons(2300, noise=0.25, random_state=0)
    curved = (curved - curved.mean(axis=0)) / curved.std(axis=0)
    weak = rng.normal(size=(len(y), 998)) + 0.07 * (2 * y[:, None] - 1)
    widths, scores = [2, 5, 10, 30, 100, 300, 1000], {"linear": [], "rbf": []}
    for width in widths:
        X = np.hstack([curved, weak[:, : width - 2]])
        splits = ShuffleSplit(5, train_size=300, random_state=0)
        for kernel, values in scores.items():
            search = SVCCV(kernels=[kernel], Cs=[0.001, 0.01, 0.1, 1, 10])
            values.append(cross_val_score(search, X, y, cv=splits).mean())
    figure, ax = panels(1, width=6)
    for kernel, values in scores.items():
        ax.semilogx(widths, values, "o-", label=f"{kernel}, tuned")
    ax.set(xlabel="features (300 training rows)", ylabel="test accuracy, mean of 5 splits")
    ax.set_xticks(widths, map(str, widths))
    ax.grid(alpha=0.25)
    ax.legend()
    return figure


def bias():
    X, y = two_clouds()
    X += [4, 3]
    figure, axes = panels(2, width=4.4)
    for ax, constant in zip(axes, [0, 100], strict=True):
        model = SVC(kernel=lambda A, B, constant=constant: A @ B.T + constant, tol=1e-8).fit(X, y)
        (w1, w2), (b,) = (model.dual_coef_ @ model.support_vectors_)[0], model.intercept_
        draw(ax, model, X, y, f"$k(x, z) = x \\cdot z + {constant}$\nw = ({w1:.3f}, {w2:.3f}), b = {b:.3f}")
    return figure


def boundaries():
    figure, axes = panels(3, height=4, width=4)
    X, y = make_blobs(150, centers=[(0, 0), (3, 1), (1, 3.2)], cluster_std=0.8, random_state=0)
    plot.decision_boundary(SVC(gamma=0.2).fit(X, y), X, y, ax=axes[0]).set_title("SVC, three classes")
    plot.decision_boundary(OneClassSVM(nu=0.1, gamma=0.15).fit(X), X, ax=axes[1]).set_title("OneClassSVM")
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 6, (80, 1))
    target = np.sin(x[:, 0]) + rng.normal(0, 0.15, 80)
    plot.decision_boundary(SVR(C=10, epsilon=0.2).fit(x, target), x, target, ax=axes[2]).set_title("SVR")
    return figure


def heatmap():
    X, y = make_moons(2000, noise=0.25, random_state=0)
    figure, ax = panels(1, height=3.8, width=6)
    plot.search_heatmap(SVCCV(kernels=["linear", "rbf"], prune=False).fit(X, y), ax=ax)
    return figure


def convergence():
    X, y = make_classification(10_000, n_informative=8, n_classes=3, random_state=0)
    model = SVC(C=10)
    model.fit(X, y)  # so that the fit that is drawn does not include compiling
    figure, ax = panels(1, height=3.6, width=6)
    plot.convergence(model.fit(X, y), ax=ax)
    return figure


FIGURES = [margins, support_vectors, rings, four_kernels, gammas, when_linear, bias, boundaries, heatmap, convergence]


def main(folder=FOLDER, figures=FIGURES):
    folder.mkdir(exist_ok=True)
    for make in figures:
        path = folder / f"{make.__name__}.png"
        with plt.rc_context({"axes.titlesize": 11}):
            figure = make()
            figure.savefig(path, dpi=90)
        plt.close(figure)
        with Image.open(path) as image:
            small = image.convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE)
        small.save(path, optimize=True)


if __name__ == "__main__":
    main()
