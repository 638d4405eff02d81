import json
import os
import signal
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from fake_stages import doubled, square

from owpa_utils.errors import OwpaError
from owpa_utils.measurements.ranking import executed, ranked
from owpa_utils.measurements.references import KitchenRef, RoboJepaRef, WeightsRef
from owpa_utils.store.stages import Store
from owpa_utils.store.units import read_unit


@pytest.fixture
def log(tmp_path, monkeypatch):
    monkeypatch.setenv("OWPA_WORKERS", "1")
    return tmp_path / "log"


def calls(log):
    return [int(line.split()[0]) for line in log.read_text().splitlines()]


def jobs(log, count=4, **more):
    return [{"n": n, "log": str(log), **more} for n in range(count)]


def test_a_unit_is_computed_once_and_read_back_whole(tmp_path, log):
    for _ in range(2):
        units = list(Store(tmp_path).units(square, jobs(log)))
    assert calls(log) == [0, 1, 2, 3]
    assert units[3]["square"].tolist() == [9]
    assert units[3]["rows"].to_dict("records") == [{"n": 3, "text": "é<b>"}]


def test_a_failed_run_keeps_its_finished_units_and_resumes(tmp_path, log):
    flag = tmp_path / "fail"
    flag.touch()
    with pytest.raises(RuntimeError):
        Store(tmp_path).ensure(square, jobs(log, fail_if=str(flag)))
    flag.unlink()
    Store(tmp_path).ensure(square, jobs(log, fail_if=str(flag)))
    assert calls(log) == [0, 1, 2, 2, 3]


def test_fresh_recomputes_each_unit_once_and_nested_ones_too(tmp_path, log):
    Store(tmp_path).ensure(doubled, jobs(log, 1))
    time.sleep(0.05)
    fresh = Store(tmp_path, since=time.time())
    fresh.ensure(doubled, jobs(log, 1))
    fresh.ensure(square, jobs(log, 1))
    assert calls(log) == [0, 0]


def test_keys_hold_defaults_and_upstream_versions(log):
    job = jobs(log)[0]
    assert square.file(job) == square.file(job | {"seconds": 0.0}) != square.file(job | {"n": 1})
    assert doubled.versions == {"doubled": 1, "square": 1, "sim": 1}
    assert replace(doubled, versions=doubled.versions | {"sim": 2}).file(job) != doubled.file(job)


def test_work_with_a_users_function_is_never_stored(tmp_path):
    with pytest.raises(OwpaError, match="cannot store"):
        Store(tmp_path).ensure(square, [{"n": lambda: 1, "log": ""}])


def test_two_runs_at_once_leave_whole_units(tmp_path, log):
    work = jobs(log, 10, seconds=0.01)
    with ThreadPoolExecutor(2) as pool:
        tables = list(pool.map(lambda _: Store(tmp_path).table(square, work), range(2)))
    assert [table["n"].tolist() for table in tables] == [list(range(10))] * 2
    assert len(list((tmp_path / "square").iterdir())) == 10


def test_a_damaged_or_later_unit_is_named(tmp_path, log):
    cut, later = Store(tmp_path).ensure(square, jobs(log, 2))
    cut.write_bytes(cut.read_bytes()[:100])
    with zipfile.ZipFile(later, "w") as archive:
        archive.writestr("unit.json", json.dumps({"format": 99}))
    for path, cause in ((cut, "damaged"), (later, "later release")):
        with pytest.raises(OwpaError, match=f"{path.name}.*{cause}"):
            read_unit(path)


def test_results_do_not_depend_on_the_number_of_workers(tmp_path, monkeypatch):
    work = [
        {"kitchen": KitchenRef(3), "state": s, "count": 4, "world": WeightsRef()} for s in (0, 2)
    ]
    tables = []
    for workers in "12":
        monkeypatch.setenv("OWPA_WORKERS", workers)
        tables.append(Store(tmp_path / workers).table(ranked, work))
    pd.testing.assert_frame_equal(*tables, check_exact=True)


def test_a_lone_unit_goes_to_the_workers_once_they_have_started(tmp_path, log, monkeypatch):
    monkeypatch.setenv("OWPA_WORKERS", "2")
    monkeypatch.setattr("owpa_utils.store.parallel._started", 0)
    for count in (1, 3, 4):
        Store(tmp_path).ensure(square, jobs(log, count))
    here = [int(line.split()[1]) == os.getpid() for line in log.read_text().splitlines()]
    assert here == [True, False, False, False]


def test_a_cluster_finishes_although_a_worker_is_killed(tmp_path, log):
    from distributed import LocalCluster

    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with LocalCluster(**options) as cluster, ThreadPoolExecutor(1) as pool:
        store = Store(tmp_path, scheduler=cluster.scheduler_address)
        running = pool.submit(store.table, square, jobs(log, 8, seconds=0.5))
        while not (log.exists() and log.read_text()) and not running.done():
            time.sleep(0.02)
        os.kill(int(log.read_text().split()[1]), signal.SIGKILL)
        assert running.result(120)["n"].tolist() == list(range(8))
    assert np.bincount(calls(log)).max() > 1  # the killed worker's unit was begun again


def test_workers_are_limited_by_the_gpu_and_by_large_models_only(monkeypatch, tmp_path):
    monkeypatch.delenv("OWPA_WORKERS", raising=False)
    monkeypatch.setattr("joblib.cpu_count", lambda **_: 16)
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=64e9))
    assert ranked.workers({"world": WeightsRef()}) == 16
    assert ranked.workers({"world": RoboJepaRef(tmp_path)}) == 1
    monkeypatch.setattr("owpa_utils.latent.device.device", lambda: SimpleNamespace(type="cuda"))
    assert (ranked.workers({}), executed.workers({})) == (1, 16)
