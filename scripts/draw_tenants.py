"""Draws the tenants benchmark from its table: python3 scripts/draw_tenants.py >docs/tenants.svg"""

import re
from pathlib import Path

LEFT, WIDTH, TOP, STEP = 140, 440, 72, 56
SERIES = [("Pinot alone", "#c8500a"), ("With the operator", "#0b62c4")]


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{words}</text>'


def bar(y: float, colour: str, cell: str) -> str:
    """`cell` is such as "16 of 25 queries, and 0 of 119 pages"."""
    numbers = re.findall(r"\d+", cell.replace(",", ""))
    length = max(2, WIDTH * int(numbers[0]) // int(numbers[1]))
    shape = f'<rect x="{LEFT}" y="{y}" width="{length}" height="18" fill="{colour}"/>'
    return shape + text(LEFT + length + 6, y + 14, cell.strip())


def draw(rows: list[list[str]]) -> str:
    size = f'viewBox="0 0 730 {TOP + STEP * len(rows)}"'
    title = "What failed on a real broker while a runaway script filled its store"
    svg = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        text(LEFT, 22, title, 'font-weight="bold"'),
    ]
    for index, (name, colour) in enumerate(SERIES):
        svg.append(text(LEFT + 110 * index, 48, f"■ {name}", f'fill="{colour}"'))
    for index, (who, _, *cells) in enumerate(rows):
        y = TOP + STEP * index
        svg.append(text(LEFT - 10, y + 24, who.strip(), 'text-anchor="end"'))
        for place, ((_, colour), cell) in enumerate(zip(SERIES, cells, strict=True)):
            svg.append(bar(y + 21 * place, colour, cell))
    return "\n".join([*svg, "</svg>"])


if __name__ == "__main__":
    page = Path("docs/performance.md").read_text()
    table = page[page.index("| Who | What they do |") :].split("\n\n")[0]
    print(draw([line.split("|")[1:-1] for line in table.splitlines()[2:]]))
