"""Counts the lines under some folders, and the numbers that tune something without having a name.

Such a number stands inside a function or a class, and is none of 0 to 4, a half, or a guard against underflow.
"""

import ast
import sys
from pathlib import Path

PLAIN = {0, 0.5, 1, 2, 3, 4}
UNDERFLOW = 1e-29


def unnamed(tree: ast.Module) -> int:
    bodies = (node for node in tree.body if isinstance(node, ast.FunctionDef | ast.ClassDef))
    values = (node.value for body in bodies for node in ast.walk(body) if isinstance(node, ast.Constant))
    return sum(isinstance(value, int | float) and value not in PLAIN and value > UNDERFLOW for value in values)


if __name__ == "__main__":
    paths = [Path(name) for name in sys.argv[1:]]
    texts = [file.read_text() for path in paths for file in (path.rglob("*.py") if path.is_dir() else [path])]
    lines = sum(text.count("\n") for text in texts)
    print(f"{len(texts)} files, {lines} lines, {sum(unnamed(ast.parse(text)) for text in texts)} unnamed numbers")
