"""The one way to name a model. A name gives a key at once, and loads only when work needs it."""

import importlib
import importlib.machinery
import importlib.util
import json
import re
import shlex
import sys
import threading
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from owpa_utils.errors import OwpaError
from owpa_utils.files import sha256
from owpa_utils.latent import hub
from owpa_utils.locations import DATA
from owpa_utils.sim.cameras import renderer_name
from owpa_utils.sim.kitchens import BUILTIN, Kitchen
lazy from owpa_utils.latent import robojepa, weights
lazy from owpa_utils.latent.contract import check_world
lazy from owpa_utils.latent.encoder import Encoder
lazy from owpa_utils.latent.latent_world import LatentWorld

FORMAT = 1
PREDICTOR, PROBE = "predictor.safetensors", "probe.safetensors"
_loaded: dict[type, tuple[Any, Any]] = {}  # the last of each kind, with its key
_loading = threading.RLock()


@dataclass(frozen=True)
class Model:
    """Stands in for a model: use it as the model itself, or pass it to a stored function."""

    worker_bytes = 1.5e9

    @property
    def key(self) -> Any:
        """All that decides its results, by content. Read afresh, since files may be replaced."""
        raise NotImplementedError

    def build(self) -> Any:
        raise NotImplementedError

    def check(self) -> None:
        """Get what it needs, once and before any worker starts."""

    def load(self) -> Any:
        """The model itself, shared within the process."""
        with _loading:
            key = self.key
            if _loaded.get(type(self), [None])[0] != key:
                _loaded.pop(type(self), None)
                _loaded[type(self)] = key, self.build()
            return _loaded[type(self)][1]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or hasattr(type(self), name):
            raise AttributeError(name)
        return getattr(self.load(), name)


@dataclass(frozen=True)
class NamedEncoder(Model):
    name: str
    blocks: int | None

    def __str__(self) -> str:
        return self.name if self.blocks is None else f"{self.name}@{self.blocks}"

    @property
    def key(self) -> Any:
        return [hub.identity(self.name), self.blocks]

    @property
    def trained_on(self) -> Any:
        """How a weights file names it."""
        return [hub.revision(self.name), self.blocks]

    def check(self) -> None:
        hub.model_folder(self.name)

    def build(self) -> Any:
        return Encoder(self.name, self.blocks)


@dataclass(frozen=True)
class TrainedWorld(Model):
    """A folder that `owpa train` wrote, with the encoder that it was trained on."""

    folder: Path
    encoder: NamedEncoder

    def __str__(self) -> str:
        return f"the predictor for {self.encoder}"

    @property
    def key(self) -> Any:
        record = read_record(self.folder / PREDICTOR)
        if record["encoder_key"] != self.encoder.trained_on:
            raise OwpaError(
                f"these weights were trained on {record['encoder']}, not {self.encoder}: run "
                f"`owpa train --encoder {shlex.quote(str(self.encoder))} --out DIR`, "
                "then pass -p predictor DIR"
            )
        return [self.encoder.key, sha256(self.folder / PREDICTOR)]

    def check(self) -> None:
        self.encoder.check()

    def build(self) -> Any:
        return LatentWorld(self.encoder, *weights.load_predictor(self.folder))


@dataclass(frozen=True)
class TrainedProbe(Model):
    folder: Path

    @property
    def record(self) -> dict[str, Any]:
        """How it was trained and calibrated."""
        return read_record(self.folder / PROBE)

    @property
    def key(self) -> Any:
        return self.record and sha256(self.folder / PROBE)

    def build(self) -> Any:
        return weights.load_probe(self.folder)

    def __call__(self, features: Any) -> Any:
        return self.load()(features)


@dataclass(frozen=True)
class RoboJepaWorld(Model):
    folder: Path
    repeat: int
    worker_bytes = 17e9  # the 300M models, and the cache of one chunk

    def __str__(self) -> str:
        return f"RoboJEPA ({self.folder.name})"

    @property
    def key(self) -> Any:
        files = ("config.json", robojepa.ENCODER_FILE, robojepa.predictor_file(self.folder).name)
        return [*(sha256(self.folder / name) for name in files), self.repeat]

    def check(self) -> None:
        robojepa.upstream()

    def build(self) -> Any:
        return robojepa.RoboJepa(self.folder, self.repeat)


@dataclass(frozen=True)
class UsersWorld(Model):
    """`module:factory`. `once` stands in for a version that the module does not declare."""

    module: str
    factory: str
    path: Path
    once: str

    def __str__(self) -> str:
        return f"{self.module}:{self.factory}"

    @property
    def key(self) -> Any:
        version = getattr(self._module(), "version", None)
        declared = version if isinstance(version, str | int | float | tuple) else self.once
        return [sha256(self.path), self.factory, declared]

    def _module(self) -> Any:
        return self._guarded(lambda: _run_module(self.module, self.path, sha256(self.path)))

    def check(self) -> None:
        self.load()

    def build(self) -> Any:
        if not callable(factory := getattr(self._module(), self.factory, None)):
            raise OwpaError(f"{self.path} has no function or class named {self.factory}")
        renderer_name()
        world = self._guarded(factory)
        self._guarded(lambda: check_world(world, Kitchen(0)))
        return world

    def _guarded(self, call: Callable[[], Any]) -> Any:
        try:
            return call()
        except Exception as error:  # the user's code may raise anything
            kind = "" if isinstance(error, OwpaError) else f"{type(error).__name__}: "
            raise OwpaError(f"{self}: {kind}{' '.join(str(error).split())}") from error


@cache
def _run_module(name: str, path: Path, _content: str) -> Any:
    """From its present source: an import would keep the code from before an edit."""
    root = str(path.parents[name.count(".") + (path.stem == "__init__")])
    sys.path += [] if root in sys.path else [root]
    spec: Any = importlib.util.spec_from_file_location(name, path)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module


def read_record(path: Path) -> dict[str, Any]:
    """What a weights file says of how it was made."""
    try:
        return _read_record(path, sha256(path))
    except (OSError, SafetensorError, KeyError) as error:
        raise OwpaError(f"{path} is missing or damaged: `owpa train` writes it") from error


@cache
def _read_record(path: Path, _content: str) -> dict[str, Any]:
    with safe_open(path, "np") as file:
        record = json.loads((file.metadata() or {})["owpa"])
    if record["format"] > FORMAT:
        raise OwpaError(f"{path} was written by a later release: upgrade owpa-book")
    return record


def _numbered(text: str) -> tuple[str, int | None]:
    name, _, number = text.rpartition("@")
    return (name, int(number)) if name and number.isdecimal() else (text, None)


def named_encoder(name: str = hub.DEFAULT_ENCODER) -> NamedEncoder:
    """An encoder by its Hugging Face name or folder. "NAME@12" reads it after block 12."""
    model, blocks = _numbered(str(name))
    return NamedEncoder(hub.anchored(model), blocks)


def named_world(predictor: str | Path = BUILTIN, encoder: str = hub.DEFAULT_ENCODER) -> Model:
    """A world model by name: "builtin", a folder from `owpa train`, a RoboJEPA checkpoint's folder,
    or "module:factory". "FOLDER@1" feeds RoboJEPA each action whole, not in two halves.
    """
    name, repeat = _numbered(str(predictor))
    folder = DATA / "weights" if name == BUILTIN else Path(name).expanduser().resolve()
    if (folder / "config.json").is_file():
        return RoboJepaWorld(folder, repeat or 2)
    if (folder / PREDICTOR).is_file() and repeat is None:
        return TrainedWorld(folder, named_encoder(encoder))
    if match := re.fullmatch(r"(\w[\w.]*?)(?:\.py)?:(\w+)", str(predictor)):
        importlib.invalidate_caches()
        try:
            here = importlib.machinery.PathFinder.find_spec(match[1], [str(Path.cwd())])
            spec = ("." not in match[1] and here) or importlib.util.find_spec(match[1])
        except ImportError:
            spec = None
        if not spec or not spec.origin:
            raise OwpaError(f"no module {match[1]}: put it in this folder, or on PYTHONPATH")
        return UsersWorld(match[1], match[2], Path(spec.origin).resolve(), uuid.uuid4().hex)
    raise OwpaError(
        f"no predictor in {str(predictor)!r}: give {BUILTIN}, a folder from `owpa train`, a "
        "RoboJEPA checkpoint's folder, or module:factory"
    )


def load_models(predictor: str | Path = BUILTIN, encoder: str = hub.DEFAULT_ENCODER) -> Any:
    """The world model and its probe, named as in a chapter's parameters.

    The probe is None unless the model is the book's own or comes from `owpa train`.
    """
    world = named_world(predictor, encoder)
    _ = world.key  # refuses weights for another encoder
    built = world.build()
    if not isinstance(world, TrainedWorld):
        return built, None
    built.encoder = world.encoder.load()  # a name would follow files that are replaced later
    return built, TrainedProbe(world.folder).build()
