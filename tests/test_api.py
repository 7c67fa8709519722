"""Every public call explains itself, and an editor can check it."""

import doctest
import functools
import inspect
import pydoc
import re
from pathlib import Path

import pytest

import xsdm

REFERENCE = (Path(__file__).parents[1] / "docs" / "api.md").read_text("utf-8")
MODULES = xsdm, xsdm.datasets, xsdm.evaluation, xsdm.explain, xsdm.models, xsdm.studies
MODULES += (xsdm.providers,)
# Their methods serve the package itself.
DATA_ONLY = xsdm.Grid, xsdm.Sites, xsdm.SDMWarning, xsdm.CannotFitError
ACCESSORS = xsdm.DatasetAccessor, xsdm.DataArrayAccessor


def public_names():
    found = {f"{m.__name__}.{name}": getattr(m, name) for m in MODULES for name in m.__all__}
    screening = xsdm.prepare.screening
    found |= {
        f"{screening.__name__}.{name}": getattr(screening, name) for name in screening.__all__
    }
    del found["xsdm.evaluation.scorer"]  # The former name of `scoring`.
    del found["xsdm.evaluation.evaluate"]  # Also `xsdm.evaluate`.
    return {name: item for name, item in found.items() if callable(item)}


def public_calls():
    calls = {}
    for name, item in public_names().items():
        if item in DATA_ONLY:
            continue
        if item not in ACCESSORS:
            calls[name] = item
        for member, method in inspect.getmembers(item) if inspect.isclass(item) else ():
            is_ours = str(getattr(method, "__module__", "")).startswith("xsdm")
            is_method = inspect.isroutine(method) and callable(method)  # Not a cached property.
            is_public = is_method and not member.startswith("_")
            if is_public and is_ours and method not in calls.values():
                calls[f"{name}.{member}"] = method
    return calls


CALLS = public_calls()


def section(docstring, title):
    match = re.search(rf"^{title}\n-+\n(.*?)(?=^\w[\w ]*\n---|\Z)", docstring, re.M | re.S)
    return match[1] if match else ""


def entries(text):
    """The names that have a description below them."""
    lines = re.findall(r"^(\S.*)\n +\S", text, re.M)
    return {name.strip(" *") for line in lines for name in line.split(" : ")[0].split(",")}


@pytest.mark.parametrize("name", CALLS)
def test_every_parameter_and_result_is_described_and_typed(name):
    call = CALLS[name]
    docstring = inspect.cleandoc(call.__doc__ or "")
    assert docstring
    signature = inspect.signature(call)
    parameters = {n: p for n, p in signature.parameters.items() if n != "self" and n[0] != "_"}
    described = entries(section(docstring, "Parameters"))
    if inspect.isclass(call):  # What only xsdm makes has attributes to read.
        assert set(parameters) <= described | entries(section(docstring, "Attributes"))
        assert described <= set(parameters)
    else:
        assert described == set(parameters)
        assert signature.return_annotation in (None, "None") or section(docstring, "Returns")
    hidden = [n for n, p in parameters.items() if p.kind in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
    assert hidden in ([], ["imshow"])  # Those are matplotlib's own.
    for annotation in signature.return_annotation, *(p.annotation for p in parameters.values()):
        assert not re.match(
            r"(typing\.)?Any\b|.*inspect._empty", str(annotation)
        ) or inspect.isclass(call)


@pytest.mark.parametrize("name", [n for n, call in CALLS.items() if ">>>" in (call.__doc__ or "")])
def test_the_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    test = doctest.DocTestParser().get_doctest(CALLS[name].__doc__, {"xsdm": xsdm}, name, None, 0)
    runner = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE)
    assert runner.run(test).failed == 0


def test_the_reference_lists_all_that_is_public_under_names_that_resolve():
    listed = set(re.findall(r"^::: (\S+)", REFERENCE, re.M))
    for name in listed:
        assert functools.reduce(getattr, name.split(".")[1:], xsdm)
    methods = {name for name in CALLS if "Accessor." in name}
    named = {name for name, item in public_names().items() if item not in ACCESSORS}
    assert named | methods <= listed


def test_help_speaks_of_the_method_that_was_typed(env):
    text = pydoc.plain(pydoc.render_doc(env.sdm.fit))
    assert "method fit in" in text
    assert "fit_rasters" not in text
    assert re.search(r"^ +presences\n +Where the species was seen", text, re.M)
