"""A unit's key: all that decides a stored function's result, the same on every machine."""

import ast
import dis
import hashlib
import json
import linecache
import sys
import sysconfig
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields, is_dataclass
from functools import cache, partial
from pathlib import Path
from types import BuiltinFunctionType, CodeType, FunctionType, LazyImportType, ModuleType
from typing import Any

import numpy as np
from pydantic import BaseModel
lazy import pandas as pd

from owpa_utils.errors import OwpaError, one_of
from owpa_utils.files import replacing, sha256
from owpa_utils.locations import DATA

LAYERS = ("sim", "latent", "declared", "planning", "training", "api", "chapter")  # lowest first
PACKAGE, RECORD = Path(__file__).parents[1], DATA / "layers.json"
_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:20]


def _bare(tree: ast.AST) -> str:
    """Code without comments, docstrings or layout."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(
            node
        ):
            node.body = node.body[1:] or [ast.Pass()]
    return ast.unparse(tree)


@cache
def layer_code(layer: str) -> str:
    files = sorted((PACKAGE / layer).glob("*.py"))
    return digest([_bare(ast.parse(path.read_bytes())) for path in files])


@cache
def layer_version(layer: str) -> str:
    """Any edit gives a new version, unless `owpa unchanged` has recorded that it alters nothing."""
    known = json.loads(RECORD.read_bytes()).get(layer, {})
    text = digest([sha256(path) for path in sorted((PACKAGE / layer).glob("*.py"))])
    # Comparing the text first spares most runs the parsing.
    same = text == known.get("text") or layer_code(layer) == known.get("code")
    return known["version"] if same else layer_code(layer)


def record_layers(unchanged: Sequence[str] = ()) -> None:
    """Tie each layer's present code to its version: for the `unchanged`, to the earlier one."""
    known = json.loads(RECORD.read_bytes())
    for layer in unchanged or LAYERS:
        files = sorted((PACKAGE / one_of("layer", layer, LAYERS)).glob("*.py"))
        known[layer] = {
            "version": known[layer]["version"] if unchanged else layer_version(layer),
            "code": layer_code(layer),
            "text": digest([sha256(path) for path in files]),
        }
    with replacing(RECORD) as scratch:
        scratch.write_text(json.dumps(known, indent=2) + "\n")


class Describer:
    """Turns values into plain JSON, following code, and notes the layers that they reach."""

    def __init__(self) -> None:
        self.height = 0  # how many layers are reached: each imports those below it
        self.models: list[Any] = []
        self._open: list[Any] = []

    def versions(self) -> dict[str, str]:
        return {layer: layer_version(layer) for layer in LAYERS[: self.height]}

    def __call__(self, value: Any, name: str) -> Any:
        """`name` is for the message, if the value is of a kind that cannot be described."""
        if value is None or type(value) in (bool, int, float, str):
            return value
        if isinstance(value, np.generic):
            return self(value.item(), name)
        if isinstance(value, ModuleType | FunctionType | BuiltinFunctionType | type | np.ufunc):
            return self._code(value)
        if "cython_function" in type(value).__name__:  # as many of SciPy's are
            return self._code(value)
        parts = self._parts(value, name)
        if type(value).__module__.partition(".")[0] in ("builtins", "numpy", "pandas", "pathlib"):
            return [type(value).__name__, parts]
        if type(value).__module__ == "owpa_utils.chapter.store":
            return parts  # how a result is kept has no bearing on it
        return [self._code(type(value)), parts]

    def _parts(self, value: Any, name: str) -> Any:
        kind, each = type(value), partial(self, name=name)
        if kind.__module__.startswith("owpa_utils.") and hasattr(kind, "key"):
            self.models += [value] if hasattr(kind, "worker_bytes") else []
            return each(value.key)
        if hasattr(kind, "__wrapped__") or "__wrapped__" in getattr(value, "__dict__", ()):
            return each(value.__wrapped__)  # a stored function
        if isinstance(value, Mapping):
            return [[each(key), each(item)] for key, item in value.items()]
        if isinstance(value, list | tuple):
            return [each(item) for item in value]
        if isinstance(value, set | frozenset):
            return sorted(map(each, value), key=json.dumps)
        if isinstance(value, range | slice | bytes | complex):
            return repr(value)
        if isinstance(value, Path) and value.is_file():
            return sha256(value)
        if isinstance(value, partial):
            return each([value.func, value.args, value.keywords])
        if isinstance(value, BaseModel):
            return each(dict(value))
        if is_dataclass(value):
            return each({field.name: getattr(value, field.name) for field in fields(value)})
        if kind.__module__.startswith("pandas") and kind.__name__ in ("DataFrame", "Series"):
            table = pd.DataFrame(value)
            return each([list(map(str, table)), pd.util.hash_pandas_object(table).to_numpy()])
        if kind.__module__ == "torch" and kind.__name__ == "Tensor":
            return each(value.detach().cpu().double().numpy())
        if isinstance(value, np.ndarray) and value.dtype != object:
            return [value.dtype.str, value.shape, hashlib.sha256(value.tobytes()).hexdigest()]
        raise OwpaError(
            f"cannot store work that depends on `{name}`, a {kind.__name__}: make it inside the "
            "stored function, from plain values"
        )

    def _code(self, code: Any) -> Any:
        home = code.__name__ if isinstance(code, ModuleType) else getattr(code, "__module__", "")
        label, (package, layer, *_) = getattr(code, "__qualname__", ""), f"{home}..".split(".")
        if package == "owpa_utils":
            reached = LAYERS.index(layer) + 1 if layer in LAYERS else 0 if layer else len(LAYERS)
            self.height = max(self.height, reached)
            return label or home
        file = getattr(sys.modules.get(home), "__file__", None)
        if home != "__main__" and (not file or file.startswith(_LIBRARIES)):
            return [package, label or code.__name__]  # a library's version is recorded, not keyed
        if code in self._open:
            return label or home
        self._open.append(code)
        try:
            if isinstance(code, FunctionType):
                return self._function(code)
            if isinstance(code, type):
                members = {
                    n: getattr(v, "fget", v) for n, v in vars(code).items() if _written(n, v)
                }
                return [label, self(code.__bases__, label), self(members, label)]
            # The user's own module: its source, and whatever code it imports.
            used = [
                v for v in vars(code).values() if isinstance(v, ModuleType | FunctionType | type)
            ]
            return [_bare(ast.parse(Path(str(file)).read_bytes())), self(used, home)]
        finally:
            self._open.pop()

    def _function(self, function: FunctionType) -> Any:
        code, space = function.__code__, function.__globals__
        cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
        read = {name: space[name] for name in sorted(set(_globals(code))) if name in space}
        read |= {name: cell.cell_contents for name, cell in cells}
        for name in [name for name, value in read.items() if isinstance(value, LazyImportType)]:
            read[name] = space[name] = read[name].resolve()
        read["defaults"] = [function.__defaults__, function.__kwdefaults__]
        if not (source := _source(function)):
            raise OwpaError(
                f"cannot find the source of {code.co_name}: define it in a cell or a file"
            )
        return [source, {name: self(value, name) for name, value in read.items()}]


def _written(name: str, member: Any) -> bool:
    """Whether a class's member is its author's, and not Python's or a decorator's."""
    if isinstance(member, FunctionType):
        code = member.__code__
        made = code.co_name == "__annotate__" or code.co_filename.startswith(_LIBRARIES)
        return not made and bool(_source(member))
    return not name.startswith(("__", "_abc", "model_"))


def _globals(code: CodeType) -> Iterator[str]:
    for step in dis.get_instructions(code):
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            yield step.argval
        elif step.opname == "IMPORT_NAME":
            raise OwpaError(f"{code.co_name} imports {step.argval}: import it above the function")
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _globals(inner)


def _source(function: FunctionType) -> list[str]:
    """Kept on the function, so that it travels to workers, which cannot read a notebook's cells."""
    code, kept = function.__code__, vars(function)
    # By name, since `functools.wraps` copies one function's attributes to another.
    if (name := f"source of {code.co_qualname}") not in kept:
        linecache.checkcache(code.co_filename)
        text = "".join(linecache.getlines(code.co_filename))
        kept[name] = _definitions(text, code.co_firstlineno)
    return kept[name]


@cache
def _definitions(source: str, line: int) -> list[str]:
    return [
        _bare(node)
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.FunctionDef | ast.Lambda)
        and line == min(each.lineno for each in [node, *getattr(node, "decorator_list", ())])
    ]
