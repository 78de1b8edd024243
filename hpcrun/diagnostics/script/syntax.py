"""The syntax of the user's files, for the diagnostics that read code."""

import ast
import functools
import linecache

Line = tuple[str, int]  # a file, and a line's number


@functools.cache
def nodes_of(file: str) -> list[ast.AST]:
    """All nodes, the outer ones first."""
    return list(ast.walk(ast.parse("".join(linecache.getlines(file)))))


def spans(node: ast.AST, number: int) -> bool:
    """Whether the line of that number is one of the node's lines."""
    return getattr(node, "lineno", 0) <= number <= getattr(node, "end_lineno", 0)
