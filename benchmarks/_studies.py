"""Generated studies of any size."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from caju_dsl.protocols import starters

TABLE_STUDY = """\
caju 1
use "models.py" as models
data table("items.csv") {
  axes user > event
  input event.a, event.b: number
  truth event.y: number
}
split user seed 1 {
  TRAIN for training = 2%
  DEV for selection = 2%
  TEST for evaluation = rest
}
actions model { ROUGH(ridge = 10000) MIDDLE(ridge = 1000) EXACT(ridge = 0) }
let fitted = models.fit([event.a, event.b] on TRAIN, event.y on TRAIN, model.ridge)
predict guess = models.predict(fitted, [event.a, event.b])
let score = -abs(guess - event.y)
policy BEST = best score on DEV
inference bootstrap(draws = 10000, seed = 1, level = 0.95)
contrast gain = score[BEST] - score[ROUGH] on TEST
verdict result { BETTER when gain.low > 0 otherwise UNDECIDED }
summary means { score = mean(score on TEST) }
stage fit { open TRAIN freeze fitted seal guess on DEV + TEST }
stage score { open DEV freeze BEST open TEST decide result report means }
"""
MODELS = """\
import numpy as np
def fit(x, y, ridge):
    return np.linalg.solve(x.T @ x + ridge * np.eye(2), x.T @ y)
def predict(weights, x):
    return x[:, 0] * weights[0] + x[:, 1] * weights[1]
"""
ROWS_A_UNIT = 20


def table_study(folder: Path, rows: int, extra: str = "") -> None:
    rng = np.random.default_rng(0)
    order, (a, b, noise) = rng.permutation(rows), rng.normal(size=(3, rows)).round(6)
    columns = {
        "user": order // ROWS_A_UNIT,
        "event": order % ROWS_A_UNIT,
        "a": a,
        "b": b,
        "y": (a - b + noise).round(6),
    }
    pyarrow.csv.write_csv(pa.table(columns), folder / "items.csv")
    (folder / "models.py").write_text(MODELS)
    (folder / starters.PROTOCOL).write_text(TABLE_STUDY + extra)


def rooms_study(folder: Path, episodes: int, size: tuple[int, int]) -> None:
    """caju_v1, with this many formal episodes."""
    places = episodes // 2
    starters.write_rooms_of(
        starters.OnRooms(size, {"manifest": {"DEV": 2, "TRAIN": places}}, {}), folder / "data", _quiet
    )
    caju_v1(folder, places, size)


def caju_v1(folder: Path, places: int, encoder_size: tuple[int, int]) -> None:
    selection = round(places * 16 / 50)
    params = {"encoder_size": encoder_size, "n_sel": selection, "n_eval": places - selection}
    (folder / starters.PROTOCOL).write_text(starters.with_defaults(starters.protocol_text("caju_v1"), params))


def _quiet(step: str, done: int, total: int) -> None:
    pass
