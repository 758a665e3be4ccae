"""The library graph as inline SVG: who needs what, from left to right."""

import html
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from builddoctor.model.english import leaf
from builddoctor.model.findings import Link
from builddoctor.reports.escaping import escape_controls

BROKEN = {"missing", "unreachable", "mismatched", "corrupt"}
ELSEWHERE = {"unchecked", "external"}
MOST_EDGES, MOST_COLUMNS, LONGEST_LABEL = 150, 6, 32
WIDTH, HEIGHT, COLUMN, ROW = 232, 24, 310, 34


class Arrow(NamedTuple):
    source: str
    target: str
    status: str


def style_of(status: str) -> str:
    return "broken" if status in BROKEN else "elsewhere" if status in ELSEWHERE else "found"


def draw(links: Sequence[Link]) -> tuple[str, int]:
    """The picture, and how many sound edges were left out to keep it legible."""
    arrows, labels = _merge_alike(links)
    arrows.sort(key=lambda arrow: arrow.status not in BROKEN)
    arrows, left_out = arrows[:MOST_EDGES], max(len(arrows) - MOST_EDGES, 0)
    spots = _lay_out(arrows)
    width = max(x for x, _ in spots.values()) + WIDTH + 2
    height = max(y for _, y in spots.values()) + HEIGHT + 2
    absent = {arrow.target: style_of(arrow.status) for arrow in arrows if arrow.target[:1] == "?"}
    failing = {arrow.source: "broken" for arrow in arrows if arrow.status in BROKEN}
    shapes = [_curve(arrow, spots, labels) for arrow in reversed(arrows)]
    shapes += [
        _box(labels[n], spot, (absent | failing).get(n, "found")) for n, spot in spots.items()
    ]
    size = f'viewBox="0 0 {width} {height}" width="{width}"'
    return f'<svg {size} role="img" aria-label="Library graph">{"".join(shapes)}</svg>', left_out


def _merge_alike(links: Sequence[Link]) -> tuple[list[Arrow], dict[str, list[str]]]:
    """Files that nothing needs, and that need the same libraries, share a box."""
    needs, labels = defaultdict(list), {}
    for link in links:
        target = f"/{link.target}" if link.target else f"?{link.library}"
        needs[f"/{link.source}"].append((target, link.status))
        labels[target] = [target[1:]]
    alike = defaultdict(list)
    for source, targets in needs.items():
        alike[source if source in labels else frozenset(targets)].append(source)
    labels |= {sources[0]: [source[1:] for source in sources] for sources in alike.values()}
    return [Arrow(first, *pair) for first, *_ in alike.values() for pair in needs[first]], labels


def _lay_out(arrows: list[Arrow]) -> dict[str, tuple[int, int]]:
    depths = dict.fromkeys((node for arrow in arrows for node in arrow[:2]), 0)
    for _ in range(MOST_COLUMNS):
        for source, target, _status in arrows:
            depths[target] = min(max(depths[target], depths[source] + 1), MOST_COLUMNS - 1)
    columns = defaultdict(list)
    for node, depth in depths.items():
        columns[depth].append(node)
    tallest = max(map(len, columns.values()))
    return {
        node: (1 + COLUMN * index, 1 + int(ROW * ((row + 0.5) * tallest / len(nodes) - 0.5)))
        for index, (_, nodes) in enumerate(sorted(columns.items()))
        for row, node in enumerate(nodes)
    }


def _curve(arrow: Arrow, spots: dict[str, tuple[int, int]], labels: dict[str, list[str]]) -> str:
    (x1, y1), (x2, y2) = spots[arrow.source], spots[arrow.target]
    x1, y1, y2 = x1 + WIDTH, y1 + HEIGHT // 2, y2 + HEIGHT // 2
    title = _escape(f"{labels[arrow.source][0]} needs {labels[arrow.target][0]}: {arrow.status}")
    shape = f"M{x1} {y1}C{x1 + 45} {y1} {x2 - 45} {y2} {x2} {y2}"
    return f'<path class="{style_of(arrow.status)}" d="{shape}"><title>{title}</title></path>'


def _box(names: list[str], spot: tuple[int, int], style: str) -> str:
    more = f" +{len(names) - 1}" if len(names) > 1 else ""
    label, room = escape_controls(leaf(names[0])), LONGEST_LABEL - len(more)
    label = (label if len(label) <= room else label[: room - 1] + "…") + more
    x, y = spot
    return (
        f'<g class="{style}"><title>{_escape(", ".join(names[:20]))}</title>'
        f'<rect x="{x}" y="{y}" width="{WIDTH}" height="{HEIGHT}" rx="4"/>'
        f'<text x="{x + 7}" y="{y + 16}">{_escape(label)}</text></g>'
    )


def _escape(text: str) -> str:
    return html.escape(escape_controls(text))
