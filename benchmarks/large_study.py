"""A whole table study through the command line, beside the same analysis as a script."""

from collections.abc import Iterator

from ._commands import caju, medians, python, scratch
from ._studies import table_study
from .harness import Row

ROWS, REPEATS = 1_000_000, 3
SCRIPT = """
import numpy as np, pandas as pd, scipy.stats, models
table = pd.read_csv("items.csv")
users = np.random.default_rng(1).permutation(table.user.unique())
train, dev, test = (table[table.user.isin(part)] for part in np.split(users, [len(users) // 50, len(users) // 25]))
fits = [models.fit(train[["a", "b"]].values, train.y.values, ridge) for ridge in (10000, 1000, 0)]
def scores(part):
    return [-(models.predict(fit, part[["a", "b"]].values) - part.y).abs().groupby(part.user).mean() for fit in fits]
best, found = np.argmax([each.mean() for each in scores(dev)]), scores(test)
gain = (found[best] - found[0]).values
print(scipy.stats.bootstrap([gain], np.mean, n_resamples=10000, method="percentile", batch=100).confidence_interval)
"""


def rows() -> Iterator[Row]:
    with scratch() as folder:
        table_study(folder, ROWS)
        rounds = [
            [caju(folder, "run", "--run-dir", f"{number}.run"), python(folder, "-c", SCRIPT)]
            for number in range(REPEATS)
        ]
    ours, peer = medians(rounds)
    note = f"{ours.megabytes:.0f} MB, the script {peer.megabytes:.0f} MB; the script seals and records nothing"
    yield Row("`run`: 1M rows, 50,000 units, 10,000 draws", ours.seconds, "pandas and SciPy", peer.seconds, note)
