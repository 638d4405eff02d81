"""Writing files whole or not at all, and naming a file by its content."""

import fcntl
import hashlib
import os
import re
import shutil
import socket
import sys
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import datetime
from functools import cache
from pathlib import Path

lazy import psutil

from owpa_utils.errors import OwpaError

EARLIER = "earlier"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a scratch path, which takes `path`'s place only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex}.{path.name}.part")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def delivering(out: Path) -> Iterator[Path]:
    """Yields an empty folder. If the block succeeds, all that it holds moves into `out`, or none.

    Whatever stood in `out` under the same names moves to a new folder in `out/earlier`.
    """
    out = out.absolute()
    for folder in (out, out / EARLIER):
        if folder.exists(follow_symlinks=False) and not folder.is_dir():
            raise OwpaError(f"{folder} must be a folder: move it, or write somewhere else")
    out.mkdir(parents=True, exist_ok=True)
    # A draft names its process, so that one left by a killed command can be told from a live one.
    prefix = f".owpa-draft-{socket.gethostname()}-"
    for path in out.iterdir():
        owner = re.fullmatch(rf"{re.escape(prefix)}(\d+)\.\w+", path.name)
        if owner and not psutil.pid_exists(int(owner[1])):
            shutil.rmtree(path, ignore_errors=True)
    with tempfile.TemporaryDirectory(dir=out, prefix=f"{prefix}{os.getpid()}.") as draft:
        yield Path(draft)
        lock = os.open(out, os.O_RDONLY)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)  # or two commands could each leave half of their files
            _deliver(Path(draft), out)
        finally:
            os.close(lock)


def _deliver(draft: Path, out: Path) -> None:
    names = sorted(path.name for path in draft.iterdir())
    taken = [name for name in names if (out / name).exists(follow_symlinks=False)]
    earlier = out / EARLIER / f"{datetime.now():%Y-%m-%d_%H-%M-%S_%f}"
    with ExitStack() as undo:
        if taken:
            earlier.mkdir(parents=True)
            undo.callback(earlier.rmdir)
        for source, target, moving in ((out, earlier, taken), (draft, out, names)):
            for name in moving:
                (source / name).rename(target / name)
                undo.callback((target / name).rename, source / name)
        undo.pop_all()
    if taken:
        print(f"moved the earlier {', '.join(taken)} to {earlier}", file=sys.stderr)


def sha256(path: Path) -> str:
    status = path.stat()
    return _sha256(path, (status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino))


@cache
def _sha256(path: Path, _status: tuple[int, ...]) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
