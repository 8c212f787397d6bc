import pytest

import martdsl
from martdsl.solution.csv_output import csv_line
from martdsl.solution.display import with_error


@pytest.mark.parametrize(
    ("value", "error", "shown"),
    [
        (-2.903724377, 3.1e-5, "-2.903724 ± 0.000031"),
        (6.0243e-20, 1.2e-23, "(6.0243 ± 0.0012)e-20"),
        (123456.0, 2500.0, "(1.235 ± 0.025)e5"),
        (-1e-9, 0.012, "0.000 ± 0.012"),
        (0.25, None, "0.25"),
        (0.25, float("inf"), "0.25 ± inf"),
        (float("nan"), 1.0, "no value"),
    ],
)
def test_a_value_is_rounded_to_its_error(value, error, shown):
    assert with_error(value, error) == shown


def test_only_text_that_a_spreadsheet_would_run_is_marked():
    cells = ["=1+1", " @cmd", "+x", "-2.5", -3, "a,b", "two\rlines"]
    assert csv_line(cells) == '\'=1+1,\' @cmd,\'+x,-2.5,-3,"a,b","two\rlines"\n'


def test_in_a_notebook_a_problem_is_mathematics_and_a_solution_a_table(rod, solver):
    problem = martdsl.load(rod)
    assert problem._repr_latex_().startswith("$$\n\\begin{aligned}")
    table = problem.solve(out="<b>", resume=True)._repr_html_()
    assert table.startswith("<table")
    assert "2.00 ± 0.25" in table
    assert "&lt;b&gt; held no checkpoint" in table


def test_in_a_notebook_an_error_is_its_message_alone():
    with pytest.raises(martdsl.MartError) as caught:
        martdsl.loads("unknown u(x)\nlet a = 2 3")
    assert caught.value._render_traceback_() == str(caught.value).splitlines()


def test_a_sweep_from_python_is_a_table_of_numbers(rod, solver):
    table = martdsl.tabulate(martdsl.sweep(rod, {"q": [1, 2.5]}))
    assert table[["q", "mid", "mid error"]].to_numpy().tolist() == [[1, 2, 0.25], [2.5, 2, 0.25]]
