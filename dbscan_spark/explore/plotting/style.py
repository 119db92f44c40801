"""Matplotlib figures that need no display and do not modify pyplot's state."""

from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from os import PathLike
from pathlib import Path
from typing import Any

from dbscan_spark.errors import ParameterError

try:
    import matplotlib
    from matplotlib import font_manager
    from matplotlib.figure import Figure
except ImportError as error:
    raise ParameterError(
        "plots and reports need matplotlib; install this package with its plot extra, "
        "or run: pip install matplotlib"
    ) from error

TEXT_COLOR = "#33383f"
# Matplotlib's own font has no Chinese, Japanese or Korean.
_FALLBACK_FONTS = ("Noto Sans CJK JP", "Microsoft YaHei", "Arial Unicode MS", "Droid Sans Fallback")
_STYLE = {
    "text.parse_math": False,  # "$" in a column name is literal
    "text.usetex": False,
    "font.size": 9,
    "axes.edgecolor": "#b8bdc4",
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.formatter.use_mathtext": False,
    "axes.formatter.limits": (-4, 8),
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "dbscan",
    **dict.fromkeys(["text.color", "axes.labelcolor", "xtick.color", "ytick.color"], TEXT_COLOR),
}


class StyledFigure(Figure):
    """A figure that a notebook shows even if pyplot was never imported."""

    def _repr_png_(self) -> bytes:
        return self.encode("png")

    def encode(self, format: str) -> bytes:
        buffer = BytesIO()
        with apply_style():
            metadata = {"Date": None} if format == "svg" else None
            self.savefig(buffer, format=format, metadata=metadata)
        return buffer.getvalue()

    def save(self, path: str | PathLike[str] | None) -> StyledFigure:
        if path is not None:
            Path(path).write_bytes(self.encode(get_figure_format(path)))
        return self


def get_figure_format(path: str | PathLike[str]) -> str:
    format = Path(path).suffix[1:].lower()
    if format not in ("png", "svg", "pdf", "jpg", "jpeg"):
        raise ParameterError(f"a plot's path must end in .png, .svg, .pdf or .jpg, got {path!s}")
    return format


def create_figure(width: float, height: float) -> StyledFigure:
    return StyledFigure(figsize=(width, height), dpi=120, layout="constrained")


@contextmanager
def apply_style() -> Iterator[None]:
    """Set the rcParams. Saving needs them too, since matplotlib creates tick labels only then."""
    installed_fonts = set(font_manager.get_font_names())
    fonts = [font for font in _FALLBACK_FONTS if font in installed_fonts]
    style: Any = {**_STYLE, "font.family": ["DejaVu Sans", *fonts, "sans-serif"]}
    with matplotlib.rc_context(style):
        yield
