"""A stand-in with the interface of RoboJEPA's `world_model` module, and a toy model behind it."""

import os
from dataclasses import dataclass, replace
from types import SimpleNamespace

import torch
import torch.nn.functional as F


@dataclass
class WorldModelState:
    features: torch.Tensor
    states: torch.Tensor
    view_map: torch.Tensor
    embodiment_ids: torch.Tensor
    position: int = 0  # of the newest frame in its clip

    @classmethod
    def from_features(cls, features, actions=None, states=None, view_map=None, embodiment_ids=None):
        assert features.ndim == 6
        return cls(features, states, view_map, embodiment_ids)

    def to(self, device):
        return self


class WorldModel:
    cache_error = 0.0

    def __init__(self):
        self.transition_model = SimpleNamespace(state_dict=lambda: {"a": 0, "b": 0})
        self.actions, self.positions, self.states = [], [], []

    @classmethod
    def load_pretrained(
        cls, checkpoint_path, load_decoder=True, device="cuda", weights_filename=""
    ):
        assert not load_decoder
        assert weights_filename == "cooldown.pth.tar"
        if clone := os.environ.get("VJEPA2_HUB_REPO"):
            torch.hub.load(clone, "vjepa2_1_vit_gigantic_384", source="local")
        return cls()

    def encode(self, frames, size=(256, 256), device="cuda", dtype=None):
        assert frames.shape[1:] == (*size, 3) == (240, 320, 3)
        return F.avg_pool2d(torch.tensor(frames).permute(0, 3, 1, 2) / 255, 16).permute(0, 2, 3, 1)

    def step(self, action, state, use_cache=False, device="cuda"):
        assert action.shape[:2] == (len(state.features), 1)
        assert action.shape[2] in (7, 14)
        assert state.view_map.tolist() == [[0, 2]] * len(action)
        assert state.embodiment_ids.tolist() == [[3]] * len(action)
        self.actions.append(action)
        self.positions.append(state.position)
        self.states.append(state.states[:, -1, :14].clone())
        state = replace(state, position=state.position + 1)
        change = F.pad(action[..., :3], (7, 4)) if action.shape[2] == 7 else action
        out = (
            state.features[:, -1:]
            + change[:, :, None, None, None, 7:10]
            + self.cache_error * use_cache
        )
        moved = F.pad(state.states[:, -1:, :14] + change, (0, 50))
        if use_cache:
            return out, replace(state, features=out.clone(), states=moved)
        history = torch.cat([F.pad(state.states[..., :14], (0, 50)), moved], 1)
        return out, replace(state, features=torch.cat([state.features, out], 1), states=history)
