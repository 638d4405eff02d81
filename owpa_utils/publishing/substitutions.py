"""What the pages in `book/` may cite: each chapter's numbers, the claims, and the benchmarks."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from owpa_utils.locations import DATA
from owpa_utils.publishing.chapters import chapters

Row = Sequence[str]


def substitutions(records: dict[str, Any]) -> dict[str, Any]:
    """`records` holds what each chapter's run recorded, by the chapter's name."""
    bench, times = (_data(name) for name in ("bench", "bench_chapters"))
    planners = (
        (run["planner"], f"{run['successes']} of {run['episodes']}", f"{1000 * run['seconds']:.0f}")
        for run in bench["planner_runs"]
    )
    return {name: record["numbers"] for name, record in records.items()} | {
        "claims": _table(("The paper says", "On our stack", "Verdict"), _claims(records)),
        "bench": bench,
        "bench_chapters_machine": times["machine"],
        "bench_planners": _table(("Planner", "Successes", "Milliseconds an episode"), planners),
        "bench_chapters": _table(
            ("Chapter", "Kitchens", "`owpa run` (s)", "`papermill` (s)", "Memory (GB)", "With"),
            _timings(times["chapter_runs"], times["chapter_parameters"]),
        ),
    }


def _data(name: str) -> Any:
    return json.loads((DATA / f"{name}.json").read_bytes())


def _table(heads: Row, rows: Iterable[Row]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (heads, ["---"] * len(heads), *rows))


def _claims(records: dict[str, Any]) -> Iterator[Row]:
    files = chapters()
    found = {
        key: (f"{result['ours']} ([{name}](../notebooks/{files[name].name}))", result["verdict"])
        for name, record in records.items()
        for key, result in record["claims"].items()
    }
    for key, claim in _data("paper")["claims"].items():
        ours, verdict = found.get(key, (claim.get("why_not", ""), "not tested"))
        yield f"{claim['text']} (§{claim['section']})", ours, f"**{verdict}**"


def _timings(runs: list[dict[str, Any]], parameters: dict[str, Any]) -> Iterator[Row]:
    for name in dict.fromkeys(run["chapter"] for run in runs):
        own = [run for run in runs if run["chapter"] == name]
        counts = sorted({run["kitchens"] for run in own})
        seconds = {(run["interface"], run["kitchens"]): f"{run['seconds']:.0f}" for run in own}
        peaks = (max(run["gigabytes"] for run in own if run["kitchens"] == n) for n in counts)
        yield (
            name,
            ", ".join(map(str, counts)),
            *(
                ", ".join(seconds[interface, n] for n in counts)
                for interface in ("command", "papermill")
            ),
            ", ".join(f"{peak:.1f}" for peak in peaks),
            ", ".join(f"`{key} {value}`" for key, value in parameters.get(name, {}).items()),
        )
