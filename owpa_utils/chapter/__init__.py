"""What makes a notebook a page: its parameters, stored results, figures, tables and prose."""

from owpa_utils.chapter import kernel
lazy import owpa_utils.chapter.diagrams as diagrams
lazy import owpa_utils.chapter.interactive as interactive
lazy import owpa_utils.chapter.plots as plots
lazy import owpa_utils.chapter.show as show
lazy from owpa_utils.api.palette import COLOURS
lazy from owpa_utils.chapter.run import Run, paper
lazy from owpa_utils.chapter.store import stored

__all__ = ["COLOURS", "Run", "diagrams", "interactive", "paper", "plots", "show", "stored"]

if kernel.shell():
    kernel.guard_imports()
    kernel.shell().events.register("pre_run_cell", kernel.guard_imports)
