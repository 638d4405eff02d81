"""Every notebook, executed for real on a small budget, in kitchens that have no stored results."""

import ast
import json
import re

import nbformat
import pytest
from conftest import TINY_WRITER

from owpa_utils.chapter.parameters import defaults
from owpa_utils.cli import main
from owpa_utils.locations import ROOT
from owpa_utils.publishing.chapters import chapters

SMALL = {
    "primer": ("", "prediction_error"),
    "scene": ("", "start_to_goal"),
    "kitchens": ("sliders true", "direct_first_half_change"),
    "ranking": ("candidates 8", "spearman_image spearman_side spearman_wrist"),
    "goals": (
        f"samples 1 harder 1 instruction <b>$mug$ writer local:{TINY_WRITER}",
        "goal_correct guardrail_correct plan_correct",
    ),
    "monitor": (
        "candidates 4 episodes 2",
        "detection_rate false_alarm_rate detection_rate_paper_rule false_alarm_rate_paper_rule",
    ),
    "probe": ("seed 3,6 reaches 4 candidates 8", "hand_error_mm_seen hand_error_mm_unseen"),
    "readout": (
        "candidates 8",
        "hand_error_mm contact_balanced_accuracy spearman spearman_guardrail top5",
    ),
    "planning": (
        "steps 3",
        "success_rate_no_box success_rate_with_plan success_rate_image predictor_steps",
    ),
}


def run_small(name, out, **changes):
    words = SMALL[name][0].split()
    parameters = {"seed": "3"} | dict(zip(words[::2], words[1::2], strict=True))
    parameters |= {key: str(changes[key]) for key in changes.keys() & defaults(chapters()[name])}
    options = [word for pair in parameters.items() for word in ("-p", *pair)]
    assert main(["run", name, "--out", str(out), *options]) == 0
    return json.loads((out / f"{name}.json").read_text())


@pytest.mark.parametrize("name", chapters())
def test_a_chapter_runs_on_a_new_seed(name, tmp_path):
    numbers, keys = run_small(name, tmp_path), SMALL[name][1].split()
    assert all(isinstance(numbers[key], int | float) for key in keys), numbers
    assert "<figure" in (tmp_path / f"{name}.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("path", chapters().values(), ids=chapters())
def test_a_chapter_has_the_books_shape_and_no_outputs(path):
    cells = nbformat.read(path, 4).cells
    prose = "\n".join(cell.source for cell in cells if cell.cell_type == "markdown")
    shape = r"Question\..*Running time\..*## Method.*## Result.*## Limits"
    shape += r".*Predict\..*Implement\..*Explain\."
    assert re.search(shape, prose, re.DOTALL)
    assert sum("solution" in cell.metadata.get("tags", ()) for cell in cells) == 3
    for cell in cells:
        if cell.cell_type == "code":
            assert not cell.outputs
            ast.parse(cell.source)  # a magic would not parse


def test_the_manuals_python_examples_do_what_they_say():
    page, names = (ROOT / "book" / "python.md").read_text(encoding="utf-8"), {}
    for block in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(block, names)
    assert names["episode"].reward > 0.9
    assert names["risen"].steps["z"].iloc[-1] == pytest.approx(1.2, abs=0.04)
    assert names["shot"].predictor_steps == 3 * (64 * 3 + 1)
    assert len(names["lost"].steps) == 2


def test_the_package_imports_downward_only():
    layers = ["sim", "latent", "declared", "planning", "experiments", "store", "measurements"]
    for height, layer in enumerate(layers):
        for path in (ROOT / "owpa_utils" / layer).glob("*.py"):
            used = set(re.findall(r"from owpa_utils\.(\w+)", path.read_text(encoding="utf-8")))
            assert not used & {*layers[height + 1 :], "publishing", "chapter", "show", "cli"}, path
