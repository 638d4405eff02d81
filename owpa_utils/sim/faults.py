"""Ways in which the robot can disobey its commands."""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from owpa_utils.errors import one_of, whole
from owpa_utils.sim.arrays import finite

FaultKind = Literal["healthy", "stuck", "drift", "guard", "reversed", "half_gain"]
FAULT_KINDS: tuple[FaultKind, ...] = get_args(FaultKind)
GUARD_MARGIN = 0.15  # rad


@dataclass(frozen=True)
class Fault:
    """`stuck`: no motion. `drift`: every move becomes `drift` (metres), whatever the command.
    `guard`: RoboJEPA's environment, which cancels all translation while a joint is within
    `GUARD_MARGIN` of a limit. `reversed`: `axis` runs backwards. `half_gain`: half of each move.
    """

    kind: FaultKind = "healthy"
    drift: tuple[float, float, float] = (0.0, 0.0, 0.05)
    axis: int = 1

    def __post_init__(self) -> None:
        one_of("fault", self.kind, FAULT_KINDS)
        whole("axis", self.axis, 0, 2)
        finite("drift", self.drift, 3)

    def corrupt(self, command: np.ndarray) -> np.ndarray:
        """The translation `[3]` that the faulty robot attempts."""
        match self.kind:
            case "stuck":
                return np.zeros(3)
            case "drift":
                return np.array(self.drift)
            case "reversed":
                return command * np.where(np.arange(3) == self.axis, -1, 1)
            case "half_gain":
                return command / 2
        return command


HEALTHY = Fault()
