"""argparse, with one-line errors, and with no option that silently overrides itself."""

import argparse
from typing import Any, NoReturn

from owpa_utils.errors import OwpaError


class _Once(argparse.Action):
    def __call__(self, parser: Any, namespace: Any, value: Any, option: str | None = None) -> None:
        first = vars(namespace).setdefault(f"_first_{self.dest}", value)
        if first != value:
            advice = f": for both, write {first},{value}" if self.dest == "seed" else ""
            raise OwpaError(f"{option} is given twice, as {first} and {value}{advice}")
        setattr(namespace, self.dest, value)


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.register("action", None, _Once)

    def error(self, message: str) -> NoReturn:
        raise OwpaError(f"{message} (see `{self.prog} --help`)")
