"""A writer by name."""

from dataclasses import dataclass
from typing import Any

from owpa_utils.errors import OwpaError
from owpa_utils.latent import hub
from owpa_utils.latent.models import Model
lazy from owpa_utils.declared import claude_writer
lazy from owpa_utils.declared.local_writer import LocalWriter


@dataclass(frozen=True)
class NamedWriter(Model):
    kind: str
    model: str

    def __str__(self) -> str:
        return f"{self.kind} ({self.model})"

    @property
    def batch(self) -> int:
        """How many requests to store together. A paid answer is kept as soon as it arrives."""
        return 16 if self.kind == "local" else 1

    @property
    def key(self) -> Any:
        return [self.kind, hub.identity(self.model) if self.kind == "local" else self.model]

    def check(self) -> None:
        _ = hub.model_folder(self.model) if self.kind == "local" else self.build()

    def build(self) -> Any:
        return (LocalWriter if self.kind == "local" else claude_writer.ClaudeWriter)(self.model)


def named_writer(name: str = "local") -> NamedWriter:
    """A language model: "local", "claude", or either with a model, as in "local:NAME".

    Its `write(requests)` gives the text of each answer.
    """
    kind, _, model = str(name).partition(":")
    if kind.lower() == "local":
        return NamedWriter("local", hub.anchored(model or hub.DEFAULT_WRITER))
    if kind.lower() == "claude":
        return NamedWriter("claude", model or claude_writer.MODEL)
    raise OwpaError(f"unknown writer {name!r}: use local, claude, local:MODEL or claude:MODEL")
