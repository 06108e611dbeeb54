"""Draws each model's speedup over ONNX Runtime as a pair of bars on a logarithmic scale."""

import math
from html import escape

SERIES = (("1 document per call", "#1f6fb2"), ("100 documents of one query", "#e08a1e"))
WIDTH, LEFT_MARGIN, RIGHT_MARGIN, TOP_MARGIN = 760, 170, 50, 76
BAR_HEIGHT, ROW_HEIGHT = 8, 22


def _format_text(x: float, y: float, text: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(text)}</text>'


def _format_rectangle(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.0f}" height="{height}" fill="{colour}"/>'


def draw_chart(speedups: dict[str, tuple[float, float]]) -> str:
    """Returns SVG text. Bars start at a speedup of 1, so a slowdown extends to the left."""
    values = [value for pair in speedups.values() for value in pair]
    low, high = min(1, *values), max(2, *values)
    height = TOP_MARGIN + ROW_HEIGHT * len(speedups) + 12

    def compute_x(speedup: float) -> float:
        return LEFT_MARGIN + (WIDTH - LEFT_MARGIN - RIGHT_MARGIN) * math.log(
            speedup / low
        ) / math.log(high / low)

    elements = [
        _format_rectangle(0, 0, WIDTH, height, "white"),
        _format_text(12, 22, "Speedup over ONNX Runtime, on one core", 'font-size="15"'),
    ]
    for i, (label, colour) in enumerate(SERIES):
        elements += [
            _format_rectangle(LEFT_MARGIN + 150 * i, 36, 14, BAR_HEIGHT, colour),
            _format_text(LEFT_MARGIN + 150 * i + 20, 44, label),
        ]
    for tick in (step * 10**power for power in range(4) for step in (1, 2, 5)):
        if tick <= high:
            elements.append(
                _format_rectangle(compute_x(tick), TOP_MARGIN - 6, 1, height - TOP_MARGIN, "#ddd")
            )
            elements.append(
                _format_text(compute_x(tick), TOP_MARGIN - 10, f"{tick}×", 'text-anchor="middle"')
            )
    for row, name in enumerate(sorted(speedups, key=lambda name: -speedups[name][0])):
        top = TOP_MARGIN + ROW_HEIGHT * row
        elements.append(
            _format_text(LEFT_MARGIN - 8, top + BAR_HEIGHT + 4, name, 'text-anchor="end"')
        )
        for i, speedup in enumerate(speedups[name]):
            start, end = sorted((compute_x(1), compute_x(speedup)))
            elements.append(
                _format_rectangle(
                    start, top + (BAR_HEIGHT + 1) * i, end - start, BAR_HEIGHT, SERIES[i][1]
                )
            )
            elements.append(
                _format_text(
                    end + 4, top + (BAR_HEIGHT + 1) * (i + 1) - 1, f"{speedup:.1f}", 'font-size="9"'
                )
            )
    root_tag = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}" '
        'font-family="sans-serif" font-size="12" fill="#222">'
    )
    return "\n".join([root_tag, *elements, "</svg>\n"])
