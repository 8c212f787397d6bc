import textwrap

import pytest

from martdsl.codegen.driver import analyse, build_host


@pytest.fixture
def compiled(tmp_path):
    """The outline and the NumPy module of a problem, whose data files are in `tmp_path`."""

    def compile_text(text, **params):
        model = analyse(textwrap.dedent(text), "p.mart", tmp_path, params)
        return model.outline, build_host(model)

    return compile_text
