"""Stored functions: what decides a key, and that work is done once, in parallel, and resumes."""

import json
import linecache
import os
import runpy
import signal
import subprocess
import sys
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.sparse.csgraph import dijkstra, floyd_warshall

from owpa_utils.api import Arcs, Kitchen, encode, named_world
from owpa_utils.chapter import keys, stored, workers
from owpa_utils.chapter.store import Store, unit_names
from owpa_utils.chapter.units import read_unit, write_result
from owpa_utils.errors import OwpaError
from owpa_utils.latent.models import RoboJepaWorld

WORK = '''
import os, time
from pathlib import Path
import numpy as np, pandas as pd
from owpa_utils.chapter import stored

POWER = 2

def raised(n):
    return n**POWER

class Label:
    def text(self):
        return "é<b>"

@stored
def square(n, log, seconds=0.0):
    """Notes each call in the file `log`."""
    with open(log, "a") as file:
        file.write(f"{n} {os.getpid()}\\n")
    time.sleep(seconds)  # long enough to be interrupted
    if n == 2 and os.path.exists(log + ".fail"):
        raise RuntimeError("told to fail")
    rows = pd.DataFrame({"n": [n], "text": [Label().text()]})
    return {"rows": rows, "square": np.array([raised(n)])}

@stored
def doubled(n, log):
    return {"value": 2 * square(n, log)["square"]}

@stored
def other(n, log):
    return {"n": n}
'''


@pytest.fixture
def cells(tmp_path):
    """Runs source as a notebook would: in `__main__`, which workers cannot import."""

    def run(source=WORK):
        path = tmp_path / f"cell{len(list(tmp_path.glob('cell*')))}.py"
        path.write_text(source, encoding="utf-8")
        return SimpleNamespace(**runpy.run_path(str(path), run_name="__main__"))

    return run


@pytest.fixture
def log(tmp_path, monkeypatch):
    monkeypatch.setenv("OWPA_WORKERS", "1")
    return tmp_path / "log"


def calls(log):
    return [int(line.split()[0]) for line in log.read_text().splitlines()]


def jobs(log, count=4, **more):
    return [{"n": n, "log": str(log), **more} for n in range(count)]


def key(function, **job):
    return unit_names(getattr(function, "__wrapped__", function), [job])[0][0]


def test_a_unit_is_computed_once_and_read_back_whole(tmp_path, log, cells):
    for _ in range(2):
        units = Store(tmp_path).map(cells().square, jobs(log))
    assert calls(log) == [0, 1, 2, 3]
    assert units[3]["square"].tolist() == [9]
    assert units[3]["rows"].to_dict("records") == [{"n": 3, "text": "é<b>"}]


@pytest.mark.parametrize(
    ("old", "new", "changed"),
    [
        ("# long enough to be interrupted", "# another comment", ""),
        ("Notes each call", "Writes each call", ""),
        ("time.sleep(seconds)", "time.sleep(\n        seconds,\n    )", ""),
        ("POWER = 2", "UNUSED = 1\nPOWER = 2", ""),
        ("2 * square", "3 * square", "doubled"),
        ("n == 2", "n == 3", "square doubled"),
        ("seconds=0.0", "seconds=0.1", "square doubled"),
        ("n**POWER", "n*POWER", "square doubled"),
        ("POWER = 2", "POWER = 3", "square doubled"),
        ("é<b>", "e", "square doubled"),
    ],
)
def test_an_edit_recomputes_what_depends_on_it_and_nothing_else(old, new, changed, cells):
    before, after = vars(cells()), vars(cells(WORK.replace(old, new)))
    names = ("square", "doubled", "other")
    differ = [n for n in names if key(before[n], n=1, log="") != key(after[n], n=1, log="")]
    assert differ == changed.split()


def test_keys_hold_arguments_by_content(cells):
    def of(value):
        return key(cells().other, n=value, log="")

    moved = Kitchen(3)
    moved.sim.move([0, 0, 0.01])
    values = [1, 1.5, "1", (1,), np.ones(2), np.ones(3), Arcs(), Arcs(arcs=7)]
    values += [Kitchen(3), Kitchen(4), Kitchen(3, shape="plant"), moved]
    assert len(set(map(of, values))) == len(values)
    assert (of(np.int64(1)), of(Kitchen(3)), of(Arcs())) == (of(1), of(Kitchen(3)), of(Arcs()))


def test_a_units_arrays_come_back_in_one_order_so_that_they_can_be_an_argument(tmp_path):
    write_result(tmp_path / "unit.zip", dict.fromkeys("hgfedcba", np.zeros(2)), {})
    assert list(read_unit(tmp_path / "unit.zip")) == list("abcdefgh")


def test_compiled_functions_have_keys_of_their_own(cells):
    found = {key(cells().other, n=each, log="") for each in (dijkstra, floyd_warshall, dijkstra)}
    assert len(found) == 2


def test_keys_hold_the_layers_that_are_reached_and_no_others(cells, monkeypatch):
    def found():
        return [key(cells().other, n=value, log="") for value in (1, Kitchen(3), Arcs())]

    before = found()
    for layer, same in (("sim", [True, False, False]), ("planning", [True, True, False])):
        with monkeypatch.context() as patch:
            real = keys.layer_version
            patch.setattr(keys, "layer_version", lambda n, e=layer, r=real: r(n) + "x" * (n == e))
            assert [a == b for a, b in zip(before, found(), strict=True)] == same


def test_keys_are_equal_in_another_process(tmp_path):
    script = tmp_path / "cell.py"
    ask = "[{'n': {'a', 'b', Kitchen(3).seed}, 'log': Kitchen(3)}]"
    script.write_text(
        f"{WORK}\nfrom owpa_utils.api import Kitchen\nfrom owpa_utils.chapter.store import *\n"
        f"print(unit_names(doubled.__wrapped__, {ask})[0])",
        encoding="utf-8",
    )
    environments = (os.environ | {"PYTHONHASHSEED": seed} for seed in "12")
    first, second = (subprocess.check_output([sys.executable, script], env=e) for e in environments)
    assert first == second


def test_what_cannot_be_keyed_or_kept_is_refused_by_name(tmp_path, cells, log):
    work = cells(WORK + "\nrng = np.random.default_rng()\ndef f(): return {'x': rng.random()}")
    with pytest.raises(OwpaError, match="depends on `rng`"):
        Store(tmp_path).map(work.f, [{}])
    with pytest.raises(OwpaError, match="returned a list"):
        Store(tmp_path).map(cells("def f(): return [1]").f, [{}])
    with pytest.raises(OwpaError, match=r"square: .*'log'"):
        work.square(1)


def test_a_failed_run_keeps_its_finished_units_and_resumes(tmp_path, log, cells):
    (flag := Path(f"{log}.fail")).touch()
    with pytest.raises(RuntimeError):
        Store(tmp_path).map(cells().square, jobs(log))
    flag.unlink()
    Store(tmp_path).map(cells().square, jobs(log))
    assert calls(log) == [0, 1, 2, 2, 3]


def test_fresh_recomputes_each_unit_once_and_nested_ones_too(tmp_path, log, cells):
    work = cells()
    Store(tmp_path).map(work.doubled, jobs(log, 1))
    time.sleep(0.05)
    fresh = Store(tmp_path, since=time.time() - 0.02)
    fresh.map(work.doubled, jobs(log, 1))
    fresh.map(work.square, jobs(log, 1))
    assert calls(log) == [0, 0]


def test_two_runs_at_once_leave_whole_units(tmp_path, log, cells):
    square, work = cells().square, jobs(log, 10, seconds=0.01)
    with ThreadPoolExecutor(2) as pool:
        runs = list(pool.map(lambda _: Store(tmp_path).map(square, work), range(2)))
    assert [[unit["rows"]["n"][0] for unit in run] for run in runs] == [list(range(10))] * 2
    assert len(list((tmp_path / "square").iterdir())) == 10


def test_a_damaged_or_later_unit_is_named(tmp_path, log, cells):
    cut, later = Store(tmp_path).map(cells().square, jobs(log, 2)).paths
    cut.write_bytes(cut.read_bytes()[:100])
    with zipfile.ZipFile(later, "w") as archive:
        archive.writestr("unit.json", json.dumps({"format": 99}))
    for path, cause in ((cut, "damaged"), (later, "later release")):
        with pytest.raises(OwpaError, match=f"{path.name}.*{cause}"):
            read_unit(path)


@stored
def seen(kitchen, world):
    kitchen.sim.move([0, 0, 0.05])
    return {"features": encode(kitchen, world)}


def test_results_depend_on_neither_the_workers_nor_earlier_jobs(tmp_path, monkeypatch):
    kitchen, found = Kitchen(3), []
    work = [{"kitchen": each, "world": named_world()} for each in (kitchen, Kitchen(4))]
    for count in "12":
        monkeypatch.setenv("OWPA_WORKERS", count)
        found.append([unit["features"] for unit in Store(tmp_path / count).map(seen, work)])
    assert np.array_equal(*found)
    assert np.array_equal(kitchen.sim.joints, kitchen.task.start_joints)


def test_a_lone_unit_goes_to_the_workers_once_they_have_started(tmp_path, log, monkeypatch, cells):
    monkeypatch.setenv("OWPA_WORKERS", "2")
    monkeypatch.setattr(workers, "_started", 0)
    for count in (1, 3, 4):
        Store(tmp_path).map(cells().square, jobs(log, count))
    here = [int(line.split()[1]) == os.getpid() for line in log.read_text().splitlines()]
    assert here == [True, False, False, False]


def test_a_cluster_finishes_although_a_worker_is_killed(tmp_path, log, cells):
    from distributed import LocalCluster

    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=2, **options) as cluster, ThreadPoolExecutor(1) as pool:
        store = Store(tmp_path, scheduler=cluster.scheduler_address)
        running = pool.submit(store.map, cells().square, jobs(log, 8, seconds=0.5))
        while not (log.exists() and log.read_text()) and not running.done():
            time.sleep(0.02)
        os.kill(int(log.read_text().split()[1]), signal.SIGKILL)
        rows = pd.concat(unit["rows"] for unit in running.result(120))
    assert rows["n"].tolist() == list(range(8))
    assert np.bincount(calls(log)).max() > 1  # the killed worker's unit was begun again


def test_workers_are_limited_by_large_models_and_the_gpus_memory_only(monkeypatch, tmp_path):
    monkeypatch.delenv("OWPA_WORKERS", raising=False)
    monkeypatch.setattr("joblib.cpu_count", lambda **_: 16)
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=64e9))
    monkeypatch.setitem(vars(workers), "device", lambda: SimpleNamespace(type="cpu"))
    assert workers.local_workers([named_world()]) == 16
    assert workers.local_workers([RoboJepaWorld(tmp_path, 2)]) == 1
    monkeypatch.setitem(vars(workers), "device", lambda: SimpleNamespace(type="cuda"))
    monkeypatch.setattr("torch.cuda.mem_get_info", lambda _: (12e9, 12e9))
    assert (workers.local_workers([named_world()]), workers.local_workers()) == (4, 16)


def test_a_worker_can_call_stored_functions_whose_source_only_the_kernel_holds(
    tmp_path, log, monkeypatch
):
    monkeypatch.setenv("OWPA_WORKERS", "2")
    monkeypatch.setitem(linecache.cache, "cell", (len(WORK), None, WORK.splitlines(True), "cell"))
    exec(compile(WORK, "cell", "exec"), space := {"__name__": "__main__"})
    store = Store(tmp_path)
    units = store.map(space["doubled"], jobs(log))
    assert [unit["value"].item() for unit in units] == [0, 2, 8, 18]
    store.map(space["square"], jobs(log))
    assert sorted(calls(log)) == [0, 1, 2, 3], "the workers used the same keys"


def test_a_notebooks_dataclass_is_keyed_on_its_methods_and_its_values(cells):
    source = f"""{WORK}
from dataclasses import dataclass

@dataclass(frozen=True)
class Search:
    rounds: int = 2

    def __call__(self):
        return self.rounds + 1
"""
    first, again, edited = cells(source), cells(source), cells(source.replace("+ 1", "+ 2"))
    searches = first.Search(), again.Search(2), first.Search(3), edited.Search()
    found = [key(first.other, n=search, log="") for search in searches]
    assert [found.index(each) for each in found] == [0, 0, 2, 3]
