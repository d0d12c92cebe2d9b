import textwrap

import pytest

from zeropoint.spec.language import expand_spec

ADD = """\
x = Input("x", ("TENSOR_FLOAT32", [2]))
w = Parameter("w", ("TENSOR_FLOAT32", [2]), [10, 20])
y = Output("y", ("TENSOR_FLOAT32", [2]))
model = Model().Operation("ADD", x, w, 0).To(y)
example = Example({x: [1, 2], y: [11, 22]})
"""


@pytest.fixture
def write_spec(tmp_path):
    """Writes a spec. With `add`, its text follows five lines that declare x + w = y."""

    def write(text="", name="t.mod.py", add=True):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(ADD * add + textwrap.dedent(text))
        return path

    return write


@pytest.fixture
def expand(write_spec):
    """The cases of a spec by name, without the `t_` that they start with."""
    return lambda text="", **how: {case.name[2:]: case for case in expand_spec(write_spec(text, **how))}
