"""
A prediction interval
=====================

A seller wants to know the range in which a price will fall, and not only its middle. Fit a low and a high quantile.
The interval is then wide where the prices vary much, and narrow where they do not.
"""

import matplotlib.pyplot as plt
import numpy as np

import fastsvm

random = np.random.default_rng(0)
area = random.uniform(20, 200, (3000, 1))
price = (3 * area[:, 0] + 60 * np.sin(area[:, 0] / 25)) * random.lognormal(0, 0.2, 3000)

# %%
# With ``quantile``, the search chooses the kernel, C and gamma of a ``QuantileSVR``, and ``predict`` has a column for
# each quantile. Check the coverage on rows that you have held out, because a model that overfits promises more than
# it covers.
# If it falls short, use a smaller C or gamma, or ask for quantiles that lie further out.

search = fastsvm.SVRCV(quantile=[0.05, 0.5, 0.95], kernels=["rbf"]).fit(area[:2000], price[:2000])
low, _, high = search.predict(area[2000:]).T
coverage = np.mean((low <= price[2000:]) & (price[2000:] <= high))

areas = np.linspace(20, 200, 200)
low, median, high = search.predict(areas[:, None]).T
_, ax = plt.subplots(layout="constrained")
ax.plot(area[2000:], price[2000:], ".", color="0.6", markersize=3, label="held-out sales")
ax.fill_between(areas, low, high, alpha=0.25, label=f"90% interval, which covers {coverage:.0%}")
ax.plot(areas, median, label="median")
ax.set(xlabel="area", ylabel="price")
ax.legend()
plt.show()
