"""Copies of the notebooks to edit, with or without the exercises' solutions."""

import ast
from pathlib import Path

lazy import nbformat

from owpa_utils.errors import OwpaError
from owpa_utils.files import delivering
from owpa_utils.publishing.chapters import chapters


def blanked(solution: str) -> str:
    """Of a solution's code, only its functions' signatures and docstrings are left."""
    functions = [node for node in ast.parse(solution).body if isinstance(node, ast.FunctionDef)]
    for function in functions:
        docstring = function.body[:1] if ast.get_docstring(function) else []
        function.body = [*docstring, *ast.parse('raise NotImplementedError("your turn")').body]
    return "\n\n\n".join(map(ast.unparse, functions)) or "# Your code here."


def copy_notebooks(out: Path, student: bool) -> list[Path]:
    targets = {source: out / source.name for source in chapters().values()}
    if taken := [target for target in targets.values() if target.exists()]:
        raise OwpaError(f"{taken[0]} exists and may hold your edits: choose another folder")
    with delivering(out) as draft:
        for source in targets:
            notebook = nbformat.read(source, 4)
            for cell in notebook.cells:
                if student and "solution" in cell.metadata.get("tags", ()):
                    code = cell.cell_type == "code"
                    cell.source = blanked(cell.source) if code else "*Your answer here.*"
                    cell.metadata = nbformat.from_dict({})
            nbformat.write(notebook, draft / source.name)
    return list(targets.values())
