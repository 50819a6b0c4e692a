"""One benchmark's times as bars, in SVG."""

from html import escape

from .figures import Figure

LEFT, WIDTH, ROW = 300, 380, 28
COLOURS = {"ours": "#1f6feb", "other": "#9aa4b2"}


def bars(title: str, figures: list[Figure]) -> str:
    """A bar is the median, and a line across it the range. Those with a target are ours."""
    timed = [figure for figure in figures if figure.unit == "s"]
    scale = WIDTH / max(max(figure.values) for figure in timed)
    parts = [f'<text x="12" y="24" font-weight="bold">{escape(title)}</text>']
    for row, figure in enumerate(timed):
        y, colour = 56 + row * ROW, COLOURS["ours" if figure.target else "other"]
        low, middle, high = (round(scale * value) for value in (min(figure.values), figure.median, max(figure.values)))
        parts += [
            f'<text x="{LEFT - 8}" y="{y + 4}" text-anchor="end">{escape(figure.label)}</text>',
            f'<rect x="{LEFT}" y="{y - 9}" width="{middle}" height="18" fill="{colour}"/>',
            f'<path d="M{LEFT + low} {y}H{LEFT + high}" stroke="#000"/>',
            f'<text x="{LEFT + high + 6}" y="{y + 4}">{figure.median:.1f} s</text>',
        ]
    size = f'width="{LEFT + WIDTH + 70}" height="{50 + len(timed) * ROW}"'
    start = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    return "\n".join([start, f'<rect {size} fill="#fff"/>', *parts, "</svg>\n"])
