"""The shape of the source: the direction of imports, and limits on how tangled a function may be."""

import ast
from pathlib import Path

import pytest
from radon.complexity import cc_visit

PLUGINS = Path(__file__).parents[2] / "plugins"
SOURCES = sorted(PLUGINS.rglob("*.py"))
MOST_COMPLEXITY = 15
# Each imports only from those before it. docs/architecture.md says what they are.
LOWEST_FIRST = [
    *("_model", "_outcome", "_linux", "_nvidia", "_proxmox", "_request", "_target", "_claims", "_saves"),
    *("_jobs", "_hangs", "_observation", "_caches", "_history", "_gate", "_release", "_restart"),
    *("_reset", "_runs", "_commands"),
]


def nodes(kind):
    for path in SOURCES:
        found = (node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, kind))
        yield from ((f"{path.relative_to(PLUGINS)}:{node.lineno}", node) for node in found)


def subjects_imported_by(subject):
    top = PLUGINS / "module_utils"
    for path in (top / subject).rglob("*.py"):
        depth = len(path.relative_to(top).parts)
        imports = (node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.ImportFrom))
        yield from (node.module.partition(".")[0] for node in imports if node.level == depth)


def test_every_subject_has_its_place_in_the_order():
    assert {path.parent.name for path in PLUGINS.glob("module_utils/*/__init__.py")} == set(LOWEST_FIRST)


@pytest.mark.parametrize("subject", LOWEST_FIRST)
def test_imports_point_downward(subject):
    assert set(subjects_imported_by(subject)) <= set(LOWEST_FIRST[: LOWEST_FIRST.index(subject)])


def test_no_function_is_too_complex():
    def with_inner(functions):
        return [inner for function in functions for inner in (function, *with_inner(function.closures))]

    found = {
        f"{path.name}: {function.name}": function.complexity
        for path in SOURCES
        for function in with_inner(block for block in cc_visit(path.read_text()) if block.letter != "C")
    }
    assert {name: number for name, number in found.items() if number > MOST_COMPLEXITY} == {}


def test_no_text_or_list_is_multiplied_by_a_condition():
    products = ((place, node) for place, node in nodes(ast.BinOp) if isinstance(node.op, ast.Mult))

    def is_text_or_list(node):
        return isinstance(node, (ast.JoinedStr, ast.List)) or isinstance(getattr(node, "value", None), str)

    assert [place for place, node in products if is_text_or_list(node.left)] == []


def test_no_loop_hides_a_condition():
    assert [place for place, loop in nodes(ast.For) if isinstance(loop.iter, ast.IfExp)] == []


def test_each_class_says_what_it_is():
    named_by_ansible = ("ActionModule", "FilterModule", "LookupModule", "ModuleDocFragment")
    classes = ((place, node) for place, node in nodes(ast.ClassDef) if node.name not in named_by_ansible)
    assert [f"{place} {node.name}" for place, node in classes if not ast.get_docstring(node)] == []
