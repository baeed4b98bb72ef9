import json

import numpy as np
import pytest

from caju_dsl.kernels import readout
from caju_dsl.kernels.errors import InputError
from caju_dsl.kernels.readout.cells import scored_weights
from caju_dsl.kernels.signature import Cells

OPTIONS = {"grid": 21, "empty": 0.5}


def as_cells(cells, weights=(1,), units=None):
    return Cells(units or [f"u{i}" for i in range(len(cells))], np.array(weights), cells.__getitem__)


def random_cell(seed):
    generator = np.random.default_rng(seed)
    r7, f7, truth, alpha, near, covered, valid = 1 + generator.random((7, 12, 14))
    truth = np.where(valid > 1.1 + 0.3 * seed, truth, generator.choice([0, np.nan], truth.shape))
    return [[np.abs(np.log(f7 / r7)), alpha, near > 1.8], r7, f7, covered > 1.3, truth]


def test_published_table(shared):
    published = json.loads((shared / "data/published/published.json").read_text())["system4"]["kf_base"]
    edges = [published["dis_edges"], published["alpha_edges"], [0.5]]
    table = readout.table(edges=edges, weights=np.array(published["weight_times_20"]) / 20)
    dis, alpha = np.array([[0, 0.002, 0.007, 0.02, edges[0][-1]]]), np.array([[1, 1, 0.9, 0.999, 0.9]])
    assert (20 * readout.lookup(table, [dis, alpha, np.array([[1, 0, 0, 1, 1]], bool)])).tolist() == [
        [8, 20, 20, 13, 18]
    ]


def test_a_value_at_an_edge_is_in_the_upper_bin():
    table = readout.table(edges=[[1, 2], [0.5]], weights=[0, 0.1, 0.2, 0.3, 0.4, 0.5])
    assert readout.lookup(table, [np.array([0, 1, 2]), np.array([True, False, True])]).tolist() == [0.1, 0.2, 0.5]


def test_fit_equals_the_definition_pixel_by_pixel():
    cells, weights = [random_cell(seed) for seed in range(3)], [0.5, 0.125, 0.375]
    pixels = [
        (dis[at], alpha[at], near[at], r7[at], f7[at], truth[at], weight / np.sum(truth > 0))
        for ((dis, alpha, near), r7, f7, covered, truth), weight in zip(cells, weights, strict=True)
        for at in zip(*np.nonzero(covered & (truth > 0)), strict=True)
    ]
    edges = [np.percentile([p[0] for p in pixels], [25, 50, 75]), [np.median([p[1] for p in pixels])], [0.5]]
    errors, w = np.zeros((4, 2, 2, 21)), np.arange(21) / 20
    for *features, r7, f7, truth, weight in pixels:
        at = tuple(sum(edge <= value for edge in side) for side, value in zip(edges, features, strict=True))
        errors[at] += weight * np.abs(r7 ** (1 - w) * f7**w - truth) / truth
    table = readout.fit_table(as_cells(cells, weights), bins=[4, 2, 2], **OPTIONS)
    assert json.loads(json.dumps(table)) == table
    assert table["edges"] == [pytest.approx(list(side)) for side in edges]
    assert table["weights"] == w[errors.argmin(axis=-1)].ravel().tolist()
    assert len(set(table["weights"])) > 5


def test_ties_take_the_smaller_weight_and_empty_bins_the_default():
    depth = np.array([[1.3, 2.7]])
    cells = as_cells([[[np.ones((1, 2), bool)], depth, depth, True, depth + 1]])
    assert readout.fit_table(cells, bins=[2], grid=21, empty=0.25) == {"edges": [[0.5]], "weights": [0.25, 0]}


def test_a_unit_keeps_its_weight_when_one_of_its_cells_is_dropped():
    cells = as_cells([None] * 4, [1 / 6, 1 / 6, 1 / 3, 1 / 3], ["a", "a", "b", "c"])
    assert scored_weights(cells, [True, False, True, False], "").tolist() == pytest.approx([0.5, 0, 0.5, 0])


TABLE, ONES = {"edges": [[1]], "weights": [0, 1]}, np.ones((2, 2))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: readout.table(edges=[[1, 2], [1]], weights=[0] * 5), "3 x 2 bins, but 5 weights"),
        (lambda: readout.table(edges=[[2, 1]], weights=[0] * 3), "ascending"),
        (lambda: readout.table(edges=[[1]], weights=[0, 20]), "between 0 and 1"),
        (lambda: readout.lookup(TABLE, [ONES, ONES]), "edges for 1 features, but 2"),
        (lambda: readout.lookup(TABLE, [ONES * np.nan]), "missing"),
        (lambda: readout.fit_table(as_cells([random_cell(0)]), bins=[2], **OPTIONS), "unit u0: a cell must be"),
        (lambda: readout.fit_table(as_cells([[[ONES], 1, 1, True, 0]]), bins=[2], **OPTIONS), "no cell has a pixel"),
        (lambda: readout.fit_table(as_cells([[[ONES], 1, 1, False, 1]]), bins=[2], **OPTIONS), "no covered pixel"),
        (lambda: readout.fit_table(as_cells([]), bins=[10**6] * 3, **OPTIONS), "the limit is"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(InputError, match=message):
        call()
