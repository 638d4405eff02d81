"""A language model's answers, kept exactly as it gave them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import pandas as pd
from pydantic import ValidationError

from owpa_utils.declared import claude_writer
from owpa_utils.declared.prompt import RULES, Request, conversation
from owpa_utils.declared.schema import Answer, Declaration, Refusal
from owpa_utils.errors import OwpaError
from owpa_utils.latent import hub
from owpa_utils.store.stages import Store, stage
from owpa_utils.store.units import Unit


class Writer(Protocol):
    def write(self, requests: Sequence[Request]) -> Iterator[str]: ...


@dataclass(frozen=True)
class WriterRef:
    kind: str
    model: str

    @classmethod
    def parse(cls, text: str) -> WriterRef:
        """ "local" or "claude", or either with a model, as in "local:NAME"."""
        defaults = {"local": hub.DEFAULT_WRITER, "claude": claude_writer.MODEL}
        kind, _, model = text.partition(":")
        if kind.lower() not in defaults:
            raise OwpaError(
                f"unknown writer {text!r}: use local, claude, local:MODEL or claude:MODEL"
            )
        return cls(kind.lower(), model or defaults[kind.lower()])

    def __str__(self) -> str:
        return f"{self.kind} ({self.model})"

    @property
    def key(self) -> Any:
        return [self.kind, hub.revision(self.model) if self.kind == "local" else self.model]

    def check(self) -> None:
        if self.kind == "local":
            hub.model_folder(self.model)
        else:
            self.load()

    def load(self) -> Writer:
        if self.kind == "claude":
            return claude_writer.ClaudeWriter(self.model)
        from owpa_utils.declared.local_writer import load_local_writer

        return load_local_writer(self.model)


@dataclass(frozen=True)
class RequestRef:
    request: Request

    @property
    def key(self) -> Any:
        """The very words that the writer is sent, so that a changed prompt is never passed over."""
        return [RULES, conversation(self.request), self.request.sample]


@stage(1, ["declare"], parallel=False, batch=16)
def answers(request: list[RequestRef], writer: list[WriterRef]) -> Iterator[Unit]:
    for text in writer[0].load().write([ref.request for ref in request]):
        yield {"rows": pd.DataFrame({"text": [text]})}


def ask(store: Store, writer: WriterRef, requests: Sequence[Request]) -> list[str]:
    jobs = [{"request": RequestRef(request), "writer": writer} for request in requests]
    return [unit["rows"].loc[0, "text"] for unit in store.units(answers, jobs)]


def read_answer(text: str) -> Declaration | Refusal | None:
    """None if the text does not fit the schema, as when it was cut short."""
    try:
        return Answer.model_validate_json(text).answer
    except ValidationError:
        return None
