"""The tables of a theory's tests, as `graphmech check` shows them without storing them first."""

import graphmech
from graphmech.measurements import Findings
from graphmech.measurements.program.tables import tables_of, theory_section


def test_a_theory_with_no_looks_is_shown():
    def what_next(goal):
        return {goal}

    result = graphmech.load_demo().check(what_next, count=19)
    grid = next(theory_section(Findings({}, tables_of(result))))
    assert [row[:2] for row in grid.rows] == [
        ["The whole theory", "said"],
        ["The whole theory", "alone"],
    ]
