"""Puts results on the page: computed prose, tables, figures and code. Foreign text is escaped."""

import base64
import inspect
import io
import os
import re
from collections.abc import Callable, Mapping
from html import escape
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from IPython.display import HTML, Markdown
lazy import matplotlib.pyplot as plt
lazy from matplotlib.figure import Figure

from owpa_utils.api.palette import CYCLE
from owpa_utils.chapter.kernel import put
lazy from owpa_utils.api.pictures import to_mp4

_PLAIN = "tex2jax_ignore mathjax_ignore"  # or a dollar sign in a model's answer would start maths
_STYLE: dict[Any, Any] = {
    "figure.figsize": (7.5, 3.4),
    "figure.constrained_layout.use": True,
    "font.size": 10,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # as journals ask
}


def begin() -> None:
    plt.rcParams.update(_STYLE | {"axes.prop_cycle": plt.cycler(color=CYCLE)})


def _keep(kind: str, caption: str, suffix: str, write: Callable[[Path], Any]) -> None:
    """Under `owpa run`, also write a file, numbered in order and named by its caption."""
    if folder := os.environ.get("OWPA_FILES"):
        place = len(list(Path(folder).glob(f"{kind}-*"))) + 1
        words = "-".join(re.findall(r"[a-z0-9]+", caption.lower().replace("'", ""))[:6])[:60]
        write(Path(folder, f"{kind}-{place:02}-{words}{suffix}"))


def _csv(frame: pd.DataFrame, index: bool = False) -> str:
    """A spreadsheet would run text that begins like a formula, so it gets a leading quote."""

    def safe(cell: Any) -> Any:
        formula = isinstance(cell, str) and re.match(r"\s*(?:[=@]|[+-](?![\d\s.%±()to+−]*$))", cell)
        return f"'{cell}" if formula else cell

    return frame.map(safe).to_csv(index=index)


def say(markdown: str) -> None:
    """Prose with computed numbers in it. For the book's own words only: it is not escaped."""
    put(Markdown(markdown))


def small(text: str) -> HTML:
    return HTML(f'<p class="owpa-note {_PLAIN}"><small>{escape(text)}</small></p>')


def note(text: str) -> None:
    put(small(text))


def verbatim(text: str) -> None:
    put(
        HTML(
            f'<pre class="{_PLAIN}" style="white-space:pre-wrap;overflow-wrap:anywhere">'
            f"{escape(text)}</pre>"
        )
    )


def source(*objects: Any) -> None:
    """The package's own code, so that what the page shows is what ran."""
    code = "\n\n".join(inspect.cleandoc("\n" + inspect.getsource(each)) + "\n" for each in objects)
    put(Markdown(f"```python\n{code}```"))


def number(value: float, style: str = ".2f") -> str:
    signless = re.sub(r"^\+?", r"\g<0>z", style)  # so that nothing rounds to "−0.00"
    return "not measured" if pd.isna(value) else format(value, signless).replace("-", "−")


def interval(estimate: Mapping[str, float] | pd.Series, style: str = ".2f") -> str:
    """A mean, with its interval where there is one."""
    mean, low, high = (number(estimate[part], style) for part in ("mean", "low", "high"))
    return mean if low == high else f"{mean} ({low} to {high})"


def spread(values: pd.Series, style: str = "+.0%") -> str:
    """Mean ± standard deviation."""
    deviation = f" ± {number(values.std(), style.lstrip('+'))}" if len(values) > 1 else ""
    return number(values.mean(), style) + deviation


def count(amount: int, noun: str) -> str:
    """As in "1 task" and "50 tasks"."""
    return f"{amount:,} {noun}{'s' * bool(amount != 1)}"


def table(
    rows: pd.DataFrame | pd.Series, caption: str, style: str = ".2f", folded: bool = False
) -> None:
    frame = pd.DataFrame(rows)
    numbered = isinstance(frame.index, pd.RangeIndex) and frame.index.name is None
    _keep(
        "table", caption, ".csv", lambda path: path.write_text(_csv(frame, not numbered), "utf-8")
    )
    with pd.option_context("display.max_colwidth", None):
        body = frame.to_html(
            index=not numbered, border=0, na_rep="–", float_format=lambda v: number(v, style)
        )
    body = f'<div class="owpa-table {_PLAIN}" style="overflow-x:auto">{body}</div>'
    if folded:
        put(HTML(f"<details><summary>{escape(caption)}</summary>{body}</details>"))
    else:
        put(HTML(f'<p class="owpa-caption {_PLAIN}"><em>{escape(caption)}</em></p>{body}'))


def download(rows: pd.DataFrame, name: str) -> None:
    link = data_address(_csv(rows).encode(), "text/csv")
    put(HTML(f'<p><a download="{escape(name)}" href="{link}">Download {escape(name)}</a></p>'))


def data_address(content: bytes, kind: str) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def _captioned(element: str, caption: str) -> None:
    put(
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
    drawn.set_layout_engine("none")  # it is laid out now, and that takes half of a save
    _keep("figure", caption, ".pdf", drawn.savefig)
    plt.close(drawn)
    image(buffer.getvalue(), "image/webp", caption, alt)


def video(mp4: bytes, caption: str, alt: str) -> None:
    _keep("film", caption, ".mp4", lambda path: path.write_bytes(mp4))
    source = data_address(mp4, "video/mp4")
    _captioned(
        f'<video controls muted loop playsinline style="width:100%" '
        f'aria-label="{escape(alt)}" src="{source}"></video>',
        caption,
    )


def animation(drawn: Figure, draw: Any, frames: int, caption: str, alt: str) -> None:
    """A video with controls, of `draw(0)` to `draw(frames - 1)`, two to a second."""

    def frame(index: int) -> np.ndarray:
        draw(index)
        drawn.canvas.draw()
        return np.array(drawn.canvas.buffer_rgba())[..., :3]  # type: ignore[attr-defined]

    mp4 = to_mp4(map(frame, range(frames)), rate=2)
    plt.close(drawn)
    video(mp4, caption, alt)
