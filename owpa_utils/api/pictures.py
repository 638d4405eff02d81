"""Photographs of a kitchen, and films of what the robot did in it."""

import io
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
lazy import av
lazy import pandas as pd
lazy from PIL import Image, ImageDraw

from owpa_utils.api.palette import BLUE, GREEN, ORANGE, VERMILION
from owpa_utils.errors import OwpaError, having
from owpa_utils.sim.cameras import Size
from owpa_utils.sim.kitchens import FRAME_SIZE, Kitchen, checked_size

RATE, FRAMES_A_MOVE = 12, 5  # frames a second, and frames that show one move


def to_jpeg(frame: np.ndarray, quality: int = 80) -> bytes:
    """A uint8 RGB frame `[height, width, 3]` as a JPEG file's content."""
    frame = np.asarray(frame)
    if frame.dtype != np.uint8 or frame.shape[2:] != (3,):
        raise OwpaError(f"a frame is uint8 [height, width, 3], not {frame.dtype} {frame.shape}")
    buffer = io.BytesIO()
    Image.fromarray(frame).save(buffer, "JPEG", quality=quality, optimize=True)
    return buffer.getvalue()


def from_jpeg(content: bytes) -> np.ndarray:
    """A JPEG file's content as a uint8 RGB frame."""
    return np.asarray(Image.open(io.BytesIO(content)))


def photograph(
    kitchen: Kitchen, joints: Any = None, size: Size = FRAME_SIZE, quality: int = 80
) -> pd.DataFrame:
    """A column of JPEGs for each camera, and a row for now or for each pose `[N, joint]`."""
    frames = having("the kitchen", kitchen, "frames").frames(joints, size)
    rows = frames.reshape(-1, *frames.shape[-4:])
    jpegs = [[to_jpeg(frame, quality) for frame in row] for row in rows]
    return pd.DataFrame(jpegs, columns=list(kitchen.task.cameras))


def film(
    episodes: Any, size: Size = (288, 384), plans: Mapping[str, Sequence[np.ndarray]] | None = None
) -> bytes:
    """An MP4 file's content: an episode or rollout, or a dict of them by title, side by side.

    The hand's path is blue and the task's places are green. `plans` gives, by title, points
    `[K, 3]` to draw in orange during each move. `size` is each panel's height and width.
    """
    titled = episodes if isinstance(episodes, Mapping) else {"": episodes}
    if not titled or any(side % 2 for side in checked_size(size)):
        raise OwpaError("a film needs at least one episode, and an even height and width")
    reels = [
        list(_reel(getattr(each, "rollout", each), str(title), size, (plans or {}).get(title)))
        for title, each in titled.items()
    ]
    moments = range(max(map(len, reels)) + RATE)  # it rests on the end for a second
    frames = (np.hstack([reel[min(at, len(reel) - 1)] for reel in reels]) for at in moments)
    return to_mp4(frames, RATE)


def _reel(rollout: Any, title: str, size: Size, plans: Any) -> Iterator[np.ndarray]:
    kitchen = having("an episode's rollout", rollout, "kitchen", "moves").kitchen
    if not rollout.moves:
        raise OwpaError("this rollout has no move to film")
    if plans is not None and len(plans) < len(rollout.moves):
        raise OwpaError(f"give a plan for each of the {len(rollout.moves)} moves of {title!r}")
    trail, touched = [rollout.hands[0]], rollout.touched().cumsum() > 0

    def pixels(points: Any) -> list[tuple[float, float]]:
        return [(x, y) for x, y in kitchen.pixels(points, size).tolist()]

    for step, move in enumerate(rollout.moves):
        poses = move.joints[np.linspace(0, len(move.joints) - 1, FRAMES_A_MOVE).astype(int)]
        plan = pixels([trail[-1], *plans[step]]) if plans is not None else []
        frames = kitchen.frames(poses, size, cameras=1)[:, 0]
        for frame, hand in zip(frames, kitchen.state(poses).hand, strict=True):
            trail.append(hand)
            image = Image.fromarray(frame)
            draw = ImageDraw.Draw(image)
            if plan:
                draw.line(plan, ORANGE, 3)
            draw.line(pixels(trail), BLUE, 3)
            for place in pixels(np.reshape(list(kitchen.task.places().values()), (-1, 3))):
                draw.circle(place, 6, outline=GREEN, width=3)
            draw.rectangle((0, 0, size[1], 24), VERMILION if touched[step] else "black")
            words = [title, f"move {step + 1}", "contact" * bool(touched[step])]
            draw.text((6, 3), ", ".join(filter(None, words)), "white", font_size=16)
            yield np.asarray(image)


def to_mp4(frames: Any, rate: int) -> bytes:
    """H.264, from RGB uint8 frames `[height, width, 3]` of even sides, at `rate` a second."""
    buffer = io.BytesIO()
    with av.open(buffer, "w", format="mp4") as container:
        stream = container.add_stream("libx264", rate, {"crf": "27", "threads": "1"})
        for frame in frames:
            if not stream.codec_context.is_open:
                stream.codec_context.height, stream.codec_context.width = frame.shape[:2]
            picture = av.VideoFrame.from_ndarray(np.ascontiguousarray(frame), format="rgb24")
            container.mux(stream.encode(picture))
        container.mux(stream.encode())
    return buffer.getvalue()
