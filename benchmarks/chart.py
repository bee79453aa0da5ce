"""A horizontal bar chart of ratios, as SVG. Its axis is logarithmic, and bars start at 1."""

import math
from collections.abc import Mapping, Sequence
from html import escape

WIDTH, LABELS_WIDTH, MARGIN = 760, 200, 20
PLOT_TOP, ROW_HEIGHT = 84, 18
INK, FAINT, GRID, AHEAD, BEHIND = "#1f2328", "#59636e", "#d8dee4", "#1f6feb", "#d1242f"


def bar_chart(title: str, subtitle: str, groups: Mapping[str, Sequence[tuple[str, float]]]) -> str:
    powers = [math.log2(ratio) for bars in groups.values() for _, ratio in bars]
    least, most = min([0, *powers]), max([1, *powers])
    scale = (WIDTH - LABELS_WIDTH - 4 * MARGIN) / (most - least)

    def x_of(ratio: float) -> float:
        return LABELS_WIDTH + MARGIN / 2 + (math.log2(ratio) - least) * scale

    marks, y = [], PLOT_TOP
    for group, bars in groups.items():
        y += ROW_HEIGHT
        marks.append(_text(MARGIN, y, group, 'font-weight="bold"'))
        for label, ratio in bars:
            y += ROW_HEIGHT
            left, right = sorted((x_of(1), x_of(ratio)))
            marks += [
                _text(LABELS_WIDTH, y, label, 'text-anchor="end"'),
                _box(left, y - 11, max(right - left, 1), 13, AHEAD if ratio >= 1 else BEHIND),
                _text(right + 5, y, f"{ratio:.2f}×" if ratio < 10 else f"{ratio:.1f}×"),
            ]

    axis = []
    for ratio in (2**power for power in range(math.ceil(least), math.floor(most) + 1)):
        axis += [
            _box(x_of(ratio) - 0.5, PLOT_TOP, 1, y + 6 - PLOT_TOP, FAINT if ratio == 1 else GRID),
            _text(x_of(ratio), PLOT_TOP - 6, f"{ratio:g}×", f'text-anchor="middle" fill="{FAINT}"'),
        ]
    height = y + MARGIN
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" viewBox="0 0 {WIDTH} {height}"'
        f' font-family="Helvetica, Arial, sans-serif" font-size="12" fill="{INK}">',
        f"<title>{escape(title)}</title>",
        _box(0, 0, WIDTH, height, "white"),  # readable on dark pages too
        _text(MARGIN, 30, title, 'font-size="17" font-weight="bold"'),
        _text(MARGIN, 50, f"{subtitle} Logarithmic axis.", f'fill="{FAINT}"'),
        *axis,
        *marks,
        "</svg>\n",
    ]
    return "\n".join(lines)


def _text(x: float, y: float, text: str, attributes: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y}" {attributes}>{escape(text)}</text>'


def _box(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:.1f}" y="{y}" width="{width:.1f}" height="{height}" fill="{colour}"/>'
