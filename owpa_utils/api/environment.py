"""What `gymnasium.make` builds: the simulator's environment, rewarded by the one scorer."""

from typing import Any

from owpa_utils.planning.scoring import judge
from owpa_utils.sim import environment


class KitchenEnv(environment.KitchenEnv):
    def __init__(self, task: str, **options: Any) -> None:
        super().__init__(task, judge, **options)
