from itertools import count

from hypothesis import example, given
from hypothesis import strategies as st

from caju_dsl.interpreter.report import tables
from caju_dsl.interpreter.report.intervals import Scale
from caju_dsl.interpreter.report.wording import told_apart

FLOATS = st.floats(allow_nan=False, allow_infinity=False)
VALUES = st.recursive(
    st.sampled_from([0, None]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("ab01"), inner, max_size=3),
    max_leaves=20,
)


@given(VALUES)
def test_every_number_of_any_value_is_in_one_cell(value):
    numbers = count(1000)

    def numbered(part):
        if isinstance(part, dict):
            return {key: numbered(item) for key, item in part.items()}
        return [*map(numbered, part)] if isinstance(part, list) else None if part is None else next(numbers)

    blocks, hidden = tables.laid_out(numbered(value))
    text = " ".join(cell for block in blocks for _, cells in block.rows for cell in cells)
    assert hidden == 0
    assert all(text.count(str(number)) == 1 for number in range(1000, next(numbers)))


def test_long_lists_run_down_the_page():
    (grid,), _ = tables.laid_out({"cost": list(range(40)), "value": [n / 2 for n in range(40)]})
    assert (grid.columns, grid.rows[3]) == (("cost", "value"), (["3"], ["3", "1.5"]))


@given(FLOATS, FLOATS)
@example(0.123456, 0.123456)
@example(0.1 + 0.2, 0.3)
def test_different_numbers_never_look_equal_or_change_places(left, right):
    shown = [*map(float, told_apart(left, right))]
    assert (shown[0] < shown[1], shown[0] > shown[1]) == (left < right, left > right)


@given(st.lists(FLOATS, min_size=1, max_size=5))
def test_any_numbers_fit_on_a_scale_with_a_few_ticks(points):
    scale = Scale.of([{"mean": None, "low": None, "high": None, "points": points}], [])
    places = [float(scale.at(point).rstrip("%")) for point in sorted(points)]
    assert places == sorted(places)
    assert 0 < places[0] <= places[-1] < 100
    assert 0 in scale.ticks()
    assert 2 <= len(scale.ticks()) <= 6
