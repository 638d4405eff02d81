"""Frozen image encoders that give one feature vector for each patch."""

from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from owpa_utils.errors import OwpaError
from owpa_utils.latent.device import chunk_size, device, fast_dtype
from owpa_utils.latent.hub import model_folder

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
FRAME_SIZES = {"dinov2": (168, 224), "vjepa2": (240, 320)}  # height, width to render


class Encoder:
    """DINOv2 or V-JEPA 2, by Hugging Face name or folder, read after `blocks` of its blocks.

    By default V-JEPA 2 is read at its end, and DINOv2 half-way, which halves the time.
    """

    def __init__(self, name: str, blocks: int | None = None) -> None:
        import transformers

        transformers.logging.disable_progress_bar()
        config = transformers.AutoConfig.from_pretrained(model_folder(name))
        if config.model_type not in FRAME_SIZES:
            raise OwpaError(f"the encoder {name} is a {config.model_type}: use DINOv2 or V-JEPA 2")
        self.frame_size = FRAME_SIZES[config.model_type]
        self._video = config.model_type == "vjepa2"
        depth = config.num_hidden_layers
        if blocks is not None and not 1 <= blocks <= depth:
            raise OwpaError(f"the encoder {name} has blocks 1 to {depth}, not {blocks}")
        config.num_hidden_layers = blocks or (depth if self._video else depth // 2)
        transformers.logging.set_verbosity_error()  # it would list the blocks left unread
        # V-JEPA 2's position code assumes its square training crop.
        self._input = (config.crop_size,) * 2 if self._video else self.frame_size
        self._grid = [side // config.patch_size for side in self._input]
        self._bytes_each = 100 * config.hidden_size * self._grid[0] * self._grid[1]
        # With so few patches, plain attention beats the fused kernel on a CPU.
        attention = "eager" if device().type == "cpu" else "sdpa"
        self._model = transformers.AutoModel.from_pretrained(
            model_folder(name), config=config, dtype=fast_dtype(), attn_implementation=attention
        ).to(device())

    @torch.no_grad()
    def encode(self, frames: np.ndarray) -> Tensor:
        """uint8 RGB `[..., height, width, 3]` to float32 `[..., rows, columns, channels]`.

        Each patch is scaled to mean 0 and variance 1, as RoboJEPA does.
        """
        images = torch.from_numpy(frames.reshape(-1, *frames.shape[-3:]))
        chunks = [self._encode(chunk) for chunk in images.split(chunk_size(self._bytes_each))]
        return torch.cat(chunks).view(*frames.shape[:-3], *self._grid, -1)

    def _encode(self, images: Tensor) -> Tensor:
        pixels = images.to(device()) / 255
        pixels = ((pixels - pixels.new_tensor(MEAN)) / pixels.new_tensor(STD)).permute(0, 3, 1, 2)
        if pixels.shape[2:] != self._input:
            pixels = F.interpolate(pixels, self._input, mode="bilinear", antialias=True)
        pixels = pixels.to(fast_dtype())
        if self._video:
            tokens = self._model(pixels[:, None], skip_predictor=True).last_hidden_state
        else:
            tokens = self._model(pixels).last_hidden_state[:, 1:]  # without the class token
        return F.layer_norm(tokens.float(), tokens.shape[-1:])


load_encoder = cache(Encoder)
