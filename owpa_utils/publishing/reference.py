"""The API reference, as Markdown, from the docstrings of a module's public names."""

import inspect
from annotationlib import Format, get_annotations
from collections.abc import Iterator
from functools import cached_property
from types import ModuleType
from typing import Any, is_protocol

PHONE = 40  # characters of code in a line


class _Elided:
    def __repr__(self) -> str:
        return "..."


def reference(module: ModuleType) -> str:
    names = sorted(module.__all__, key=str.lower)
    entries = (_entry(name, getattr(module, name), module.__name__, "##") for name in names)
    return "".join(f"\n{block}\n" for entry in entries for block in entry if block)


def _entry(name: str, value: Any, module: str, heading: str) -> Iterator[str]:
    yield f"{heading} `{name}`"
    if isinstance(value, property | cached_property):
        getter: Any = value.fget if isinstance(value, property) else value.func
        kind = get_annotations(getter, format=Format.STRING).get("return", "Any")
        yield _code(f"{name.rpartition('.')[2]}: {kind}")
    elif inspect.isclass(value) and (is_protocol(value) or issubclass(value, BaseException)):
        fields = get_annotations(value, format=Format.STRING).items()
        yield _code(f"class {name}" + "".join(f"\n    {key}: {kind}" for key, kind in fields))
    elif callable(value):
        yield _code(_signature(name.rpartition(".")[2], value))
    elif not inspect.ismodule(value):
        yield _code(f"{name} = {_shown(value)!r}")
        return
    text = inspect.getdoc(value, inherit_class_doc=False) or ""
    # A dataclass with no docstring is given its signature as one.
    yield "" if text.startswith(f"{name}(") else text
    for member in _members(value, module.partition(".")[0]) if heading == "##" else ():
        yield from _entry(f"{name}.{member}", getattr(value, member), module, "###")


def _members(value: Any, package: str) -> list[str]:
    """The public methods and properties that a class has from our code, or a module's functions."""
    if inspect.ismodule(value):
        found = {
            name: member
            for name, member in vars(value).items()
            if getattr(member, "__module__", None) == value.__name__
        }
    else:
        owners = [
            cls for cls in getattr(value, "__mro__", ()) if cls.__module__.startswith(package)
        ]
        found = {name: member for cls in owners[::-1] for name, member in vars(cls).items()}
    return [
        name
        for name, member in found.items()
        if (name == "__call__" or not name.startswith("_"))
        and (inspect.isroutine(member) or isinstance(member, property | cached_property))
    ]


def _signature(name: str, value: Any) -> str:
    signature = inspect.signature(value, annotation_format=Format.STRING)
    parameters = [
        one if one.default is one.empty else one.replace(default=_shown(one.default))
        for one in signature.parameters.values()
        if one.name != "self"
    ]
    signature = signature.replace(parameters=parameters)
    if inspect.isclass(value):
        signature = signature.replace(return_annotation=signature.empty)
    return name + signature.format(max_width=PHONE - len(name), quote_annotation_strings=False)


def _shown(value: Any) -> Any:
    """Other values would print a memory address, or a path on the machine that built the site."""
    plain = isinstance(value, str | int | float | range | None)
    return tuple(map(_shown, value)) if type(value) is tuple else value if plain else _Elided()


def _code(text: str) -> str:
    return f"```python\n{text}\n```"
