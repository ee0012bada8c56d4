"""How plots look, and how they become files."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.font_manager import get_font_names

INK, MUTED, RULE = "#1c2430", "#667085", "#e4e7ec"
VERDICT_COLOURS = {"better": "#12805c", "worse": "#c4372c", "equivalent": "#2563c9", "undecided": MUTED}
LINE_COLOURS = (
    *("#475467", "#0072b2", "#e69f00", "#009e73", "#cc79a7"),  # Grey for the baseline, then Okabe and Ito's colours.
    *("#d55e00", "#56b4e9", "#7a4fc9", "#8c564b", "#a3a519"),
)

_LATIN_FONTS = ("Helvetica", "Arial", "Liberation Sans", "DejaVu Sans")
_KOREAN_FONTS = ("Noto Sans CJK KR", "Noto Sans CJK JP", "Apple SD Gothic Neo", "Malgun Gothic", "NanumGothic")

_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # A user's $ is no formula.
    "text.usetex": False,
    "svg.fonttype": "none",  # Text stays text, which the browser draws in any script.
    "font.size": 10,
    "figure.constrained_layout.use": True,
    "figure.constrained_layout.wspace": 0.05,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#c3c9d4",
    "axes.labelcolor": MUTED,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": RULE,
    "legend.frameon": False,
    "text.color": INK,
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "xtick.major.pad": 6,
    "ytick.major.pad": 6,
}


@dataclass(frozen=True)
class Plot:
    title: str
    caption: str
    figure: Figure

    def svg(self) -> str:
        """An `<svg>` element, which can stand in a page or be a file."""
        # The salt makes ids the same from one report to the next, and different from one plot of a page to the next.
        with matplotlib.rc_context({"svg.hashsalt": self.title}):
            text = self._render("svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))).decode()
        return text[text.index("<svg") :]

    def png(self) -> bytes:
        return self._render("png", dpi=150)

    def _render(self, kind: str, **options: Any) -> bytes:
        buffer = io.BytesIO()
        with styled():
            self.figure.savefig(buffer, format=kind, **options)
        return buffer.getvalue()


@contextmanager
def styled() -> Iterator[None]:
    """Apply the style for a while, leaving the caller's matplotlib as it was."""
    installed = set(get_font_names())
    fonts = [font for font in (*_LATIN_FONTS, *_KOREAN_FONTS) if font in installed]
    with matplotlib.rc_context({**_STYLE, "font.family": [*fonts, "sans-serif"]}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The reader's browser has fonts of its own.
        yield
