import doctest
import inspect

import pytest

import scpca_ext as sx
from support import quietly

PUBLIC = {
    f"{module}.{name}": getattr(getattr(sx, module), name)
    for module in sx.__all__
    for name in getattr(sx, module).__all__
}


@pytest.mark.parametrize("name", PUBLIC)
def test_example_runs_and_every_argument_is_described(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    docstring = inspect.getdoc(PUBLIC[name])
    described = {word for line in docstring.splitlines() for word in line.split(", ")}
    assert set(inspect.signature(PUBLIC[name]).parameters) <= described
    example = doctest.DocTestParser().get_doctest(docstring, {}, name, None, 0)
    with quietly():
        outcome = doctest.DocTestRunner().run(example)
    assert outcome.attempted
    assert not outcome.failed
