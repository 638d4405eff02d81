"""Keeps a live notebook true: no stale result under a new heading, and no half-done import."""

import io
import os
import signal
import sys
import threading
import traceback
import uuid
from collections.abc import Callable, Iterable, Iterator
from types import FrameType, ModuleType
from typing import Any

lazy from IPython.display import HTML, Pretty, display, update_display
lazy from tqdm import tqdm

from owpa_utils.chapter.parameters import assignments

STALE = "<p><em>The parameters have changed: run this cell again, after those above it.</em></p>"
_shown: list[str] = []  # the displays of the present run
earlier_values: dict[str, Any] = {}


def shell() -> Any:
    return sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None


def put(content: Any, **options: Any) -> None:
    """Display a result, so that it can be taken back if the parameters change."""
    _shown.append(uuid.uuid4().hex)
    display(content, display_id=_shown[-1], **options)


def guard_imports(*_: Any) -> None:
    """An interrupt waits for the import in progress: half a library breaks the kernel for good."""

    def interrupt(number: int, frame: FrameType | None) -> None:
        stack = (each.f_code.co_filename for each, _ in traceback.walk_stack(frame))
        if "<frozen importlib._bootstrap>" not in stack:
            raise KeyboardInterrupt
        threading.Timer(0.05, os.kill, (os.getpid(), number)).start()

    if os.name == "posix" and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGINT, interrupt)


class Watch:
    """When the parameters change, takes back the run's displays and sets its variables aside."""

    active: Watch | None = None

    def __init__(self, names: Iterable[str], changed: Callable[[], bool]) -> None:
        self._names, self._changed = set(names), changed
        self._before = set(shell().user_ns)
        if earlier := Watch.active:
            self._before = earlier._before
            shell().events.unregister("post_run_cell", earlier._after)
            if earlier._changed():
                earlier._retire()
        Watch.active, self._done = self, False
        shell().events.register("post_run_cell", self._after)

    def _after(self, result: Any) -> None:
        if not result:
            return
        assigned = assignments(result.info.raw_cell)
        if not self._done and assigned.keys() & self._names and self._changed():
            self._retire()
        name = getattr(result.error_in_exec, "name", None)
        if isinstance(result.error_in_exec, NameError) and name in earlier_values:
            print(
                f"`{name}` was computed with the earlier parameters: run the cells above again. "
                "Its old value is in `owpa_utils.chapter.kernel.earlier_values`."
            )

    def _retire(self) -> None:
        space, self._done = shell().user_ns, True
        for name in [n for n in space.keys() - self._before - self._names if n[0] != "_"]:
            code = isinstance(space[name], ModuleType | type) or hasattr(
                space[name], "__qualname__"
            )
            if not code:
                earlier_values[name] = space.pop(name)
        while _shown:
            update_display(HTML(STALE), display_id=_shown.pop())


class _Line(io.TextIOBase):
    """A line of the page that is rewritten in place. On stderr, JupyterLab would paint it red."""

    def __init__(self) -> None:
        self.handle = display(Pretty(""), display_id=True)

    def write(self, text: str) -> int:
        if text.strip():
            self.handle.update(Pretty(text.strip()))
        return len(text)


def progress[T](items: Iterable[T], label: str, total: int) -> Iterator[T]:
    line = _Line() if shell() and os.environ.get("OWPA_PROGRESS") != "stderr" else None
    yield from tqdm(items, label, total, file=line or sys.stderr, unit="unit", mininterval=1)
    if line:
        line.handle.update({}, raw=True)
