"""Finds lines that hold several thoughts, of kinds for which ruff has no rule: `python -m tools.density PATH`."""

import ast
import sys
from collections.abc import Iterator
from pathlib import Path

_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


def findings(source: str) -> Iterator[tuple[int, str]]:
    """The number of each such line, and what to write there."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Assign) and _assigns_several(node):
            yield node.lineno, "several assignments: write one a line"
        elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Tuple):
            yield node.lineno, "several statements: write one a line"
        elif isinstance(node, ast.IfExp) and _has_conditional(node):
            yield node.lineno, "nested conditional expressions: use `if`"
        elif isinstance(node, ast.BinOp) and _multiplies_by_condition(node):
            yield node.lineno, "a condition written as multiplication: use `if`"
        elif isinstance(node, (ast.For, ast.comprehension)) and _may_be_emptied(node.iter):
            yield node.iter.lineno, "a condition hidden in what a loop goes over: use `if`"
        elif isinstance(node, _COMPREHENSIONS) and len(node.generators) > 2:
            yield node.lineno, "three loops in one expression: write them out"


def _assigns_several(node: ast.Assign) -> bool:
    """Unpacking one value is one thought, and so is a swap."""
    target = node.targets[0]
    if len(node.targets) > 1:
        return True
    if not (isinstance(target, ast.Tuple) and isinstance(node.value, ast.Tuple)):
        return False
    assigned = {ast.unparse(each) for each in target.elts}
    return assigned.isdisjoint(ast.unparse(each) for each in node.value.elts)


def _has_conditional(node: ast.IfExp) -> bool:
    return any(isinstance(inner, ast.IfExp) for inner in ast.walk(node) if inner is not node)


def _multiplies_by_condition(node: ast.BinOp) -> bool:
    return isinstance(node.op, ast.Mult) and (_is_condition(node.left) or _is_condition(node.right))


def _is_condition(node: ast.expr) -> bool:
    if isinstance(node, ast.UnaryOp):
        return isinstance(node.op, ast.Not)
    if isinstance(node, ast.Call):
        called = ast.unparse(node.func).rpartition(".")[2]
        return called in ("bool", "any", "all", "isinstance", "startswith", "endswith")
    if isinstance(node, ast.BoolOp):
        return any(map(_is_condition, node.values))
    return isinstance(node, ast.Compare)


def _may_be_emptied(node: ast.expr) -> bool:
    return isinstance(node, ast.IfExp) and not {"()", "[]", "{}"}.isdisjoint(map(ast.unparse, (node.body, node.orelse)))


def main(arguments: list[str]) -> int:
    found = []
    for given in map(Path, arguments):
        for path in sorted(given.rglob("*.py")) if given.is_dir() else [given]:
            found += [f"{path}:{line}: {advice}" for line, advice in sorted(findings(path.read_text()))]
    for line in found:
        print(line)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
