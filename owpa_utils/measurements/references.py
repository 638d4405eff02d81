"""Light stand-ins for kitchens and models. Each has a `key`, and loads only when work needs it."""

from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from owpa_utils import hub
from owpa_utils.files import sha256

if TYPE_CHECKING:
    from owpa_utils.latent.encoder import Encoder
    from owpa_utils.sim.kitchens import Kitchen

BUILTIN = "builtin"


@dataclass(frozen=True)
class KitchenRef:
    seed: int
    source: str = BUILTIN

    @property
    def key(self) -> Any:
        if self.source == BUILTIN:
            return self.seed
        from owpa_utils.sim.kitchens import archive_path

        return [self.seed, sha256(archive_path(self.source, self.seed))]

    def load(self) -> "Kitchen":
        """The kitchen, healthy and at its start. Stages that follow each other share one."""
        from owpa_utils.sim.faults import HEALTHY

        kitchen = _kitchen(self.seed, self.source, str(self.key))
        kitchen.sim.fault = HEALTHY
        kitchen.reset()
        return kitchen


@lru_cache(maxsize=1)
def _kitchen(seed: int, source: str, _content: str) -> "Kitchen":
    from owpa_utils.sim.kitchens import load_kitchen

    return load_kitchen(seed, source)


@dataclass(frozen=True)
class EncoderRef:
    name: str = hub.DEFAULT_ENCODER

    @property
    def key(self) -> str:
        return hub.revision(self.name)

    def check(self) -> None:
        from owpa_utils.sim.cameras import renderer_name

        hub.model_folder(self.name)
        renderer_name()

    def load(self) -> "Encoder":
        from owpa_utils.latent.encoder import load_encoder

        return load_encoder(self.name)
