"""
A raw table
===========

Which customers will leave? The table has amounts with a long tail, gaps, words in mixed case, dates with the day
first, and a customer number. With ``preprocessor="auto"``, one line prepares it and chooses the model.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.metrics import RocCurveDisplay

import fastsvm

random, count = np.random.default_rng(0), 3000
joined = pd.Timestamp("2021-01-01") + pd.to_timedelta(random.integers(1400, size=count), "D")
table = pd.DataFrame(
    {
        "customer": np.arange(count),
        "age": random.integers(18, 80, count),
        "spent": random.lognormal(5, 1.5, count).round(2),
        "plan": random.choice(["free", "Free ", "basic", "pro", "PRO"], count),
        "joined": joined.strftime("%d/%m/%Y"),
        "rating": np.where(random.random(count) < 0.3, np.nan, random.integers(1, 6, count)),
    }
)
is_pro = table["plan"].str.lower() == "pro"
risk = (
    2 * ((table["age"] < 35) != is_pro)
    + 1.5 * table["rating"].isna()
    + (joined.year > 2023)
    - np.log(table["spent"]) / 2
)
left = risk + random.logistic(size=count) / 2 > 0
print(table.head())

# %%
# Fit, and see how each column was read
# -------------------------------------
#
# The warning says that the customer number was left out. If a column is taken for the wrong kind, pass
# ``preprocessor=fastsvm.TableEncoder(kinds={"age": "number"})`` with the right one.

search = fastsvm.SVCCV(preprocessor="auto", scoring="roc_auc").fit(table[:2000], left[:2000])
print(dict(zip(table.columns, search.best_estimator_[0].kinds_, strict=True)))
print(search.best_params_)

# %%
# Judge it on new rows
# --------------------
#
# The second panel shows how much each column of the table moves the score of each customer. That score is
# ``decision_function``, and not a probability.

_, (roc, why) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
RocCurveDisplay.from_estimator(search, table[2000:], left[2000:], ax=roc)
fastsvm.plot.explanation(fastsvm.explain(search, table[2000:2200], background=table[:50]), ax=why)
plt.show()
