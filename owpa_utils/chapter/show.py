"""Puts results on the page: computed prose, tables, figures and code. Foreign text is escaped."""

import base64
import inspect
import io
from collections.abc import Mapping
from html import escape
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import seaborn as sns
from IPython.display import HTML, Markdown, display
from matplotlib.figure import Figure

from owpa_utils.api.video import to_webm
from owpa_utils.chapter.palette import CYCLE

_PLAIN = "tex2jax_ignore mathjax_ignore"  # or a dollar sign in a model's answer would start maths


def set_style() -> None:
    sizes = {"figure.figsize": (7.5, 3.4), "figure.constrained_layout.use": True}
    sns.set_theme(
        "notebook",
        "ticks",
        list(CYCLE),
        font_scale=0.85,
        rc=sizes | {"axes.spines.top": False, "axes.spines.right": False},
    )


def say(markdown: str) -> None:
    """Prose with computed numbers in it. For the book's own words only: it is not escaped."""
    display(Markdown(markdown))


def small(text: str) -> HTML:
    return HTML(f'<p class="owpa-note {_PLAIN}"><small>{escape(text)}</small></p>')


def note(text: str) -> None:
    display(small(text))


def verbatim(text: str) -> None:
    display(
        HTML(
            f'<pre class="{_PLAIN}" style="white-space:pre-wrap;overflow-wrap:anywhere">'
            f"{escape(text)}</pre>"
        )
    )


def source(*objects: Any) -> None:
    """The package's own code, so that what the page shows is what ran."""
    code = "\n\n".join(inspect.cleandoc("\n" + inspect.getsource(each)) + "\n" for each in objects)
    display(Markdown(f"```python\n{code}```"))


def number(value: float, style: str = ".2f") -> str:
    return "not measured" if pd.isna(value) else format(value, style).replace("-", "−")


def interval(estimate: Mapping[str, float] | pd.Series, style: str = ".2f") -> str:
    """A mean, with its interval where there is one."""
    mean, low, high = (number(estimate[part], style) for part in ("mean", "low", "high"))
    return mean if pd.isna(estimate["low"]) else f"{mean} ({low} to {high})"


def spread(values: pd.Series, style: str = "+.0%") -> str:
    """Mean ± standard deviation."""
    deviation = f" ± {number(values.std(), style.lstrip('+'))}" if len(values) > 1 else ""
    return number(values.mean(), style) + deviation


def table(
    rows: pd.DataFrame | pd.Series, caption: str, style: str = ".2f", folded: bool = False
) -> None:
    frame = pd.DataFrame(rows)
    numbered = isinstance(frame.index, pd.RangeIndex) and frame.index.name is None
    with pd.option_context("display.max_colwidth", None):
        body = frame.to_html(
            index=not numbered, border=0, na_rep="–", float_format=lambda v: number(v, style)
        )
    body = f'<div class="owpa-table {_PLAIN}" style="overflow-x:auto">{body}</div>'
    if folded:
        display(HTML(f"<details><summary>{escape(caption)}</summary>{body}</details>"))
    else:
        display(HTML(f'<p class="owpa-caption {_PLAIN}"><em>{escape(caption)}</em></p>{body}'))


def download(rows: pd.DataFrame, name: str) -> None:
    link = data_address(rows.to_csv(index=False).encode(), "text/csv")
    display(HTML(f'<p><a download="{escape(name)}" href="{link}">Download {escape(name)}</a></p>'))


def data_address(content: bytes, kind: str) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def _captioned(element: str, caption: str) -> None:
    display(
        HTML(
            f'<figure class="owpa-figure">{element}'
            f"<figcaption>{escape(caption)}</figcaption></figure>"
        )
    )


def image(content: bytes, kind: str, caption: str, alt: str) -> None:
    _captioned(
        f'<img style="max-width:100%" alt="{escape(alt)}" src="{data_address(content, kind)}">',
        caption,
    )


def figure(drawn: Figure, caption: str, alt: str) -> None:
    """`alt` tells a reader who cannot see it what is drawn."""
    buffer = io.BytesIO()
    drawn.savefig(buffer, format="webp", dpi=150, facecolor="white", pil_kwargs={"quality": 90})
    plt.close(drawn)
    image(buffer.getvalue(), "image/webp", caption, alt)


def video(webm: bytes, caption: str, alt: str) -> None:
    source = data_address(webm, "video/webm")
    _captioned(
        f'<video controls muted loop playsinline style="width:100%" '
        f'aria-label="{escape(alt)}" src="{source}"></video>',
        caption,
    )


def animation(drawn: Figure, draw: Any, count: int, caption: str, alt: str) -> None:
    """A video with controls, of `draw(0)` to `draw(count - 1)`, two to a second."""

    def frame(index: int) -> np.ndarray:
        draw(index)
        drawn.canvas.draw()
        return np.array(drawn.canvas.buffer_rgba())[..., :3]  # type: ignore[attr-defined]

    webm = to_webm([frame(index) for index in range(count)], rate=2)
    plt.close(drawn)
    video(webm, caption, alt)
