"""Frozen image encoders that give one feature vector for each patch."""

import json
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor
lazy import transformers

from owpa_utils.errors import OwpaError
from owpa_utils.latent.device import chunk_size, device, fast_dtype, lanes
from owpa_utils.latent.hub import DEFAULT_ENCODER, model_folder
from owpa_utils.sim.cameras import shield_triton
from owpa_utils.sim.kitchens import FRAME_SIZE

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
FRAME_SIZES = {"dinov2": FRAME_SIZE, "vjepa2": (240, 320)}  # height, width to render
Network = Callable[[Tensor], Tensor]  # pixels [N, 3, height, width] to [N, patch, channel]


class Encoder:
    """DINOv2 or V-JEPA 2, by Hugging Face name or folder, read after `blocks` of its blocks.

    By default V-JEPA 2 is read at its end, and DINOv2 half-way, which halves the time.
    """

    def __init__(self, name: str, blocks: int | None = None) -> None:
        folder = model_folder(name)
        config = json.loads((folder / "config.json").read_bytes())
        kind, depth = config.get("model_type"), config.get("num_hidden_layers")
        if kind not in FRAME_SIZES:
            raise OwpaError(f"the encoder {name} is a {kind}: use DINOv2 or V-JEPA 2")
        if blocks is not None and not 1 <= blocks <= depth:
            raise OwpaError(f"the encoder {name} has blocks 1 to {depth}, not {blocks}")
        self.frame_size, video = FRAME_SIZES[kind], kind == "vjepa2"
        # V-JEPA 2's position code assumes its square training crop.
        self._input = (config["crop_size"],) * 2 if video else self.frame_size
        self._grid = [side // config["patch_size"] for side in self._input]
        self._bytes_each = 100 * config["hidden_size"] * self._grid[0] * self._grid[1]
        blocks = blocks or (depth if video else depth // 2)
        if name == DEFAULT_ENCODER:
            self._network = _small_dinov2(folder, blocks, self._grid)
        else:
            self._network = _pretrained(folder, blocks, video)

    def encode(self, frames: np.ndarray) -> Tensor:
        """uint8 RGB `[..., height, width, 3]` to float32 `[..., rows, columns, channels]`.

        Each patch is scaled to mean 0 and variance 1, as RoboJEPA does.
        """
        frames = np.asarray(frames)
        if frames.dtype != np.uint8 or frames.ndim < 3 or frames.shape[-1] != 3 or not frames.size:
            raise OwpaError(
                f"frames are uint8 [..., height, width, 3], not {frames.dtype} {list(frames.shape)}"
            )
        images = torch.from_numpy(frames.reshape(-1, *frames.shape[-3:]).copy())
        chunks = images.split(chunk_size(self._bytes_each))
        with ThreadPoolExecutor(lanes.get()) as pool:
            done = list((pool.map if lanes.get() > 1 else map)(self._encode, chunks))
        return torch.cat(done).view(*frames.shape[:-3], *self._grid, -1)

    @torch.no_grad()
    def _encode(self, images: Tensor) -> Tensor:
        pixels = images.to(device()) / 255
        pixels = ((pixels - pixels.new_tensor(MEAN)) / pixels.new_tensor(STD)).permute(0, 3, 1, 2)
        if pixels.shape[2:] != self._input:
            pixels = F.interpolate(pixels, self._input, mode="bilinear", antialias=True)
        tokens = self._network(pixels.to(fast_dtype()))
        return F.layer_norm(tokens.float(), tokens.shape[-1:])


def _pretrained(folder: Path, blocks: int, video: bool) -> Network:
    shield_triton()
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()  # it would list the blocks left unread
    config = transformers.AutoConfig.from_pretrained(folder)
    config.num_hidden_layers = blocks
    # With so few patches, plain attention beats the fused kernel on a CPU.
    attention = "eager" if device().type == "cpu" else "sdpa"
    model = transformers.AutoModel.from_pretrained(
        folder, config=config, dtype=fast_dtype(), attn_implementation=attention
    ).to(device())
    if video:
        return lambda pixels: model(pixels[:, None], skip_predictor=True).last_hidden_state
    return lambda pixels: model(pixels).last_hidden_state[:, 1:]  # without the class token


def _small_dinov2(folder: Path, blocks: int, grid: list[int]) -> Network:
    """What `_pretrained` gives for this model. Importing transformers would take seconds."""
    saved = load_file(folder / "model.safetensors", str(device()))
    token, table = saved["embeddings.cls_token"], saved["embeddings.position_embeddings"]
    square = table[:, 1:].unflatten(1, (37, 37)).permute(0, 3, 1, 2)
    places = F.interpolate(square, grid, mode="bicubic").flatten(2).mT
    first, places = (part.to(fast_dtype()) for part in (token + table[:, :1], places))

    @cache
    def pair(*names: str) -> list[Tensor]:
        """The weight and bias of a layer, or of several side by side."""
        joined = (torch.cat([saved[f"{n}.{part}"] for n in names]) for part in ("weight", "bias"))
        return [part.to(fast_dtype()) for part in joined]

    @cache
    def transposed(*names: str) -> Tensor:
        return pair(*names)[0].T.contiguous()

    def linear(tokens: Tensor, *names: str) -> Tensor:
        # Half as fast again as `F.linear`, in bfloat16 on a CPU.
        return (tokens @ transposed(*names)).add_(pair(*names)[1])

    def normed(tokens: Tensor, name: str) -> Tensor:
        weight, bias = pair(name)
        return F.layer_norm(tokens, tokens.shape[-1:], weight, bias, 1e-6)

    def network(pixels: Tensor) -> Tensor:
        kernel, bias = pair("embeddings.patch_embeddings.projection")
        patches = F.conv2d(pixels, kernel, bias, 14).flatten(2).mT + places
        tokens = torch.cat([first.expand(len(pixels), -1, -1), patches], 1)
        for at in (f"encoder.layer.{block}" for block in range(blocks)):
            names = (f"{at}.attention.attention.{part}" for part in ("query", "key", "value"))
            heads = linear(normed(tokens, f"{at}.norm1"), *names)
            query, key, value = heads.unflatten(2, (3, 6, 64)).permute(2, 0, 3, 1, 4).contiguous()
            mixed = ((query / 8 @ key.mT).softmax(-1) @ value).transpose(1, 2).flatten(2)
            mixed = linear(mixed, f"{at}.attention.output.dense")
            tokens = tokens.addcmul(mixed, saved[f"{at}.layer_scale1.lambda1"].to(tokens))
            hidden = F.gelu(linear(normed(tokens, f"{at}.norm2"), f"{at}.mlp.fc1"))
            hidden = linear(hidden, f"{at}.mlp.fc2")
            tokens = tokens.addcmul(hidden, saved[f"{at}.layer_scale2.lambda1"].to(tokens))
        return normed(tokens[:, 1:], "layernorm")

    return network
