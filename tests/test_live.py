"""A chapter in a live kernel, with its cells run in any order, as in JupyterLab."""

import time

import pytest
from jupyter_client.manager import start_new_kernel

from owpa_utils.chapter.kernel import STALE

FIRST = 'kitchens = "builtin"\nfull = False\nfresh = False\nscheduler = ""\n'
BEGIN = "from owpa_utils.chapter import Run, show, stored\nrun = Run(globals())"
MEASURE = """
@stored
def which(kitchen):
    return {"found": kitchen.seed}
rows = run.each(which)
"""
SHOW = 'show.say(f"result {rows.found.tolist()}")'


class Notebook:
    def __init__(self, manager, client):
        self.manager, self.client, self.page, self.stderr = manager, client, {}, ""

    def run(self, code):
        """Gives the error, if any. `page` holds what each display shows now."""
        reply = self.client.execute_interactive(code, output_hook=self.hear, timeout=120)["content"]
        return f"{reply['ename']}: {reply['evalue']}" if reply["status"] == "error" else ""

    def hear(self, message):
        content = message["content"]
        if message["msg_type"] in ("display_data", "update_display_data"):
            self.page[content["transient"].get("display_id")] = str(content["data"])
        self.stderr += content["text"] if content.get("name") == "stderr" else ""

    def shows(self, text):
        return any(text in shown for shown in self.page.values())


@pytest.fixture(scope="module")
def live():
    manager, client = start_new_kernel(kernel_name="owpa")
    yield Notebook(manager, client)
    client.stop_channels()
    manager.shutdown_kernel(now=True)


@pytest.mark.xdist_group("live")
class TestOneKernel:
    def test_an_interrupt_during_the_imports_leaves_it_usable(self, live):
        assert not live.run("import owpa_utils.chapter")
        request = live.client.execute("import time, torch, pandas; time.sleep(30)")
        time.sleep(0.5)
        live.manager.interrupt_kernel()
        while (reply := live.client.get_shell_msg(timeout=60))["parent_header"][
            "msg_id"
        ] != request:
            pass
        assert reply["content"]["ename"] == "KeyboardInterrupt"
        assert not live.run("import torch, pandas; assert torch.ones(2).sum() == 2")

    @pytest.mark.parametrize("rerun", [[], [BEGIN], [MEASURE]])
    def test_no_order_of_cells_shows_one_seeds_result_under_another(self, live, rerun):
        for cell in (f"seed = 41\n{FIRST}", BEGIN, MEASURE, SHOW):
            assert not live.run(cell)
        assert live.shows("result [41]")
        for cell in (f"# mine\nseed=42\n{FIRST}", *rerun):
            live.run(cell)
        assert live.run(SHOW).startswith("NameError")
        assert live.shows(STALE)
        assert not live.shows("result [41]")
        assert not live.shows("seed = 41")
        for cell in (BEGIN, MEASURE, SHOW):
            assert not live.run(cell)
        assert live.shows("result [42]")
        assert not live.stderr, "progress bars must not come out as red text"

    @pytest.mark.parametrize(
        ("typed", "meant"),
        [
            ("seed = 7.0", "run.seeds == [7]"),
            ("seed = 100-102", "run.seeds == [100, 101, 102]"),
            ("seed = 1, 4", "run.seeds == [1, 4]"),
            ('seed = 1\nfull = "False"', "full is False"),
        ],
    )
    def test_parameters_as_people_type_them(self, live, typed, meant):
        for cell in (FIRST + typed, BEGIN, f"assert {meant}"):
            assert not live.run(cell)

    def test_a_misspelt_parameter_is_refused(self, live):
        live.run(f"seed = 1\nsead = 2\n{FIRST}")
        assert "did you mean seed" in live.run(BEGIN)
