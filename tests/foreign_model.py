"""A world model that shares nothing with the book's, for `-p predictor foreign_model:factory`.

Its features are mean colours, on another grid and in few channels. Its dynamics are NumPy's, and
so have no gradient. It predicts badly: it tests the interface.
"""

import numpy as np
import torch

version = 1

ROWS, COLUMNS, PATCH = 5, 7, 8
COLUMNS_A_METRE = 2.0


class SlidingPicture:
    frame_size = (ROWS * PATCH, COLUMNS * PATCH)
    reads_robot_state = False

    def encode(self, frames):
        """The mean colour of each quarter of each patch: 12 channels."""
        lead = frames.shape[:-3]
        blocks = frames.reshape(-1, ROWS, 2, PATCH // 2, COLUMNS, 2, PATCH // 2, 3).mean((3, 6))
        patches = blocks.swapaxes(2, 3).reshape(*lead, ROWS, COLUMNS, 12)
        return torch.tensor(patches / 255, dtype=torch.float32)

    def imagine(self, context, actions, wanted):
        """The picture slides against the hand's motion, and brightens as the hand goes forward."""
        seen = context.features[-1].cpu().numpy()
        down, across = np.gradient(seen, axis=(1, 2))
        effects = np.stack([0.1 * seen, COLUMNS_A_METRE * across, COLUMNS_A_METRE * down])
        moved = actions.detach().cpu().numpy().cumsum(1)
        for start in range(0, len(moved), 50):
            change = np.tensordot(moved[start : start + 50], effects[: moved.shape[2]], 1)
            yield wanted.select(torch.from_numpy(seen + change))


def factory():
    return SlidingPicture()
