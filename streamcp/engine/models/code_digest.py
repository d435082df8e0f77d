"""A digest of the code behind a user's factory, so that a pickle is not taken for a model of other code.

It covers the factory and what that names, however indirectly, in the user's own modules. It is blind to comments,
docstrings and layout, and to libraries, files and the environment.
"""

import ast
import functools
import hashlib
import inspect
import sys
import sysconfig
from collections import defaultdict
from pathlib import Path
from types import ModuleType

_LIBRARIES = tuple(sysconfig.get_paths()[place] for place in ("stdlib", "purelib", "platlib"))


@functools.cache  # also so that it stays the digest of the code that is running, if the file is then replaced
def code_digest(module: ModuleType, factory: str) -> str:
    package = module.__name__.partition(".")[0]
    texts, seen, waiting = [], set(), [(module, factory)]
    while waiting:
        if (place := waiting.pop()) in seen or not _is_users(place[0], package):
            continue
        seen.add(place)
        home, name = place
        for statement in _definitions(home).get(name, ()):
            texts.append(ast.unparse(statement))
            waiting += _named_in(statement, home)
        value = getattr(home, name, None)
        if (inspect.isclass(value) or inspect.isfunction(value)) and value.__module__ in sys.modules:
            waiting.append((sys.modules[value.__module__], value.__name__))
    return hashlib.sha256("\n".join(sorted(texts)).encode()).hexdigest()[:16]


def _is_users(module: ModuleType, package: str) -> bool:
    """river has its own check, by version."""
    top, path = module.__name__.partition(".")[0], getattr(module, "__file__", None) or ""
    return (
        path.endswith(".py")
        and top not in ("river", "streamcp")
        and (top == package or not path.startswith(_LIBRARIES))
    )


def _named_in(statement: ast.AST, home: ModuleType) -> list[tuple[ModuleType, str]]:
    named = []
    for node in ast.walk(statement):
        if isinstance(node, ast.Name):
            named.append((home, node.id))
        elif (
            isinstance(node, ast.Attribute)
            and isinstance(node.value, ast.Name)
            and inspect.ismodule(other := getattr(home, node.value.id, None))
        ):
            named.append((other, node.attr))
    return named


@functools.cache
def _definitions(module: ModuleType) -> dict[str, list[ast.stmt]]:
    """The statements at its top level that bind each name, imports aside."""
    tree = ast.parse(Path(module.__file__ or "").read_bytes())
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.ClassDef) and ast.get_docstring(node) is not None:
            node.body = node.body[1:] or [ast.Pass()]
    found: dict[str, list[ast.stmt]] = defaultdict(list)
    for statement in tree.body:
        if isinstance(statement, ast.FunctionDef | ast.ClassDef):
            found[statement.name].append(statement)
            continue
        for node in ast.walk(statement):
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                found[node.id].append(statement)
    return found
