"""The headline rows as an SVG of bars. Its colours read on a light page and on a dark one."""

from collections.abc import Iterator
from html import escape

from benchmarks.gateways import GATEWAYS
from benchmarks.results import Result, Results, number
from benchmarks.rows import OURS

_SHOWN = (OURS, "tensorzero", "portkey", "litellm")
# A viewer's page need not follow the system's colour scheme, so one palette serves both.
_ACCENT, _GREY = "#2f81f7", "#768390"
_PANEL_WIDTH, _PANEL_HEIGHT, _COLUMNS = 420, 154, 2
_LABEL_WIDTH, _BAR_WIDTH, _BAR_HEIGHT, _LINE_HEIGHT = 88, 195, 18, 26


def chart(found: Results) -> str:
    headlines = [result for result in found.results if result.row.is_headline and result.ratios()]
    width = _PANEL_WIDTH * _COLUMNS
    height = _PANEL_HEIGHT * -(-len(headlines) // _COLUMNS) + 16
    caption = f"Shorter is better. One core of {found.machine}; medians of {found.rounds} rounds."
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}"'
        f' role="img" font-family="system-ui, sans-serif" font-size="14" fill="{_GREY}">',
        "<title>CPU for each request, and memory, beside other gateways</title>",
    ]
    for index, result in enumerate(headlines):
        down, across = divmod(index, _COLUMNS)
        lines.append(f'<g transform="translate({across * _PANEL_WIDTH} {down * _PANEL_HEIGHT})">')
        lines += [*_panel(result), "</g>"]
    lines += [f'<text y="{height - 6}" font-size="12">{escape(caption)}</text>', "</svg>\n"]
    return "\n".join(lines)


def _panel(result: Result) -> Iterator[str]:
    medians, ratios = result.medians(), result.ratios()
    values = {name: medians[name] for name in _SHOWN if name in medians}
    title, unit = escape(result.row.title), escape(result.row.unit)
    yield f'<text y="18"><tspan font-weight="700">{title}</tspan>, {unit}</text>'
    for line, (name, value) in enumerate(values.items()):
        top = 30 + line * _LINE_HEIGHT
        length = _BAR_WIDTH * value / max(values.values())
        label = number(value) + (f" ({ratios[name]:.1f}×)" if name in ratios else "")
        yield f'<g fill="{_ACCENT}" font-weight="700">' if name == OURS else "<g>"
        yield f'<text y="{top + 14}">{GATEWAYS[name].title}</text>'
        yield f'<rect x="{_LABEL_WIDTH}" y="{top}" width="{length:.1f}" height="{_BAR_HEIGHT}"/>'
        yield f'<text x="{_LABEL_WIDTH + length + 6:.1f}" y="{top + 14}">{label}</text></g>'
