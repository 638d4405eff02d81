"""`owpa run`: a chapter's notebook, page, numbers, tables and figures, whole or not at all."""

import json
from functools import cache
from pathlib import Path
from typing import Any

lazy import nbformat
lazy from nbconvert import HTMLExporter
lazy from nbconvert.preprocessors import TagRemovePreprocessor

from owpa_utils.errors import OwpaError
from owpa_utils.files import EARLIER, delivering
from owpa_utils.publishing.executing import execute, parameterised


def run_chapter(path: Path, parameters: dict[str, Any], out: Path) -> dict[str, Any]:
    """Writes `NAME.ipynb`, `.html`, `.json` and `NAME/` in `out`. Returns what the JSON holds."""
    notebook = parameterised(path, parameters)
    name = path.stem.lstrip("0123456789_") or path.stem
    if name.lower() == EARLIER:
        raise OwpaError(f"{out / EARLIER} is kept for earlier results: rename {path.name}")
    with delivering(out) as draft:
        (draft / name).mkdir()
        executed, record = execute(path, notebook, draft / name, meanwhile=_exporter)
        made = {key: record[key] for key in ("parameters", "versions", "seed_groups")}
        results = record["numbers"] | made
        for suffix, text in {
            "ipynb": nbformat.writes(executed),
            "html": _exporter().from_notebook_node(executed, {"metadata": {"name": name}})[0],
            "json": json.dumps(results, indent=2),
        }.items():
            (draft / f"{name}.{suffix}").write_text(text, encoding="utf-8")
    return results


@cache
def _exporter() -> Any:
    exporter = HTMLExporter(exclude_input_prompt=True, exclude_output_prompt=True)
    hidden = TagRemovePreprocessor(
        remove_input_tags={"remove-input", "hide-input"}, remove_cell_tags={"remove-cell"}
    )
    exporter.register_preprocessor(hidden, enabled=True)
    # Compiles the templates and loads the lexer now, while the kernel works.
    cells = [nbformat.v4.new_markdown_cell("# A"), nbformat.v4.new_code_cell("a = 1")]
    exporter.from_notebook_node(nbformat.v4.new_notebook(cells=cells))
    return exporter
