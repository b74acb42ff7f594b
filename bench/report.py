"""Figures as Markdown and as a plot."""

import math
import statistics
from collections.abc import Iterator

Results = dict[str, dict[str, dict[str, list[float]]]]
"""Samples by size, program and figure."""

FIGURES = {
    "hot-plug": "Hot-plug to list, ms",
    "restart": "Return after a restart, ms",
    "allocate": "Allocate, ms",
    "start": "Start to first list, ms",
    "rss": "RSS, MiB",
    "wake-ups": "Idle wake-ups in 11 s",
    "cpu": "Idle CPU in 11 s, ms",
}
_COLOURS = ("#1f6feb", "#d97706")


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 or value == int(value) else f"{value:.1f}" if value >= 1 else f"{value:.2f}"


def _cell(figure: str, samples: list[float]) -> str:
    median = _number(statistics.median(samples))
    if figure == "allocate":
        return f"{median} (p99 {_number(statistics.quantiles(samples, n=100)[98])})"
    return f"{median} ({_number(min(samples))}-{_number(max(samples))})" if len(samples) > 1 else median


def markdown(results: Results) -> Iterator[str]:
    programs = next(iter(results.values()))
    yield f"| Figure | Program | {' | '.join(results)} |"
    yield "|---" * (len(results) + 2) + "|"
    for figure, title in FIGURES.items():
        for number, program in enumerate(name for name in programs if figure in programs[name]):
            cells = [_cell(figure, by_program[program][figure]) for by_program in results.values()]
            yield f"| {'' if number else title} | {program} | {' | '.join(cells)} |"


def svg(results: Results) -> Iterator[str]:
    """Medians as dots on a logarithmic axis, one panel for each figure."""
    programs = list(next(iter(results.values())))
    yield '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 900 560" font-family="sans-serif" font-size="12">'
    yield '<rect width="900" height="560" fill="white"/>'
    for number, program in enumerate(programs):
        yield f'<text x="{20 + 110 * number}" y="22" fill="{_COLOURS[number]}">&#9679; {program}</text>'
    yield '<text x="880" y="22" text-anchor="end" fill="#555">Medians, on logarithmic axes. Left is better.</text>'
    shown = [
        figure for figure in FIGURES if figure != "wake-ups" and figure in next(iter(results.values()))[programs[0]]
    ]
    for index, figure in enumerate(shown[:5]):
        yield from _panel(results, figure, 20 + 440 * (index % 2), 55 + 170 * (index // 2))
    yield "</svg>"


def _panel(results: Results, figure: str, left: int, top: int) -> Iterator[str]:
    medians = [[statistics.median(figures[figure]) for figures in row.values()] for row in results.values()]
    low, high = math.floor(math.log10(min(map(min, medians)))), math.ceil(math.log10(max(map(max, medians))))

    def x(value: float) -> float:
        return round(left + 100 + 300 * (math.log10(value) - low) / (high - low), 1)

    bottom = top + 12 + 18 * len(results)
    yield f'<text x="{left}" y="{top}" font-weight="bold">{FIGURES[figure]}</text>'
    for tick in (10.0**power for power in range(low, high + 1)):
        yield f'<path d="M{x(tick)} {top + 8}V{bottom}" stroke="#ddd"/>'
        yield f'<text x="{x(tick)}" y="{bottom + 14}" text-anchor="middle" fill="#555">{tick:,g}</text>'
    for row, (title, values) in enumerate(zip(results, medians, strict=True)):
        y = top + 20 + 18 * row
        yield f'<text x="{left}" y="{y + 4}">{title}</text>'
        yield f'<path d="M{x(min(values))} {y}H{x(max(values))}" stroke="#999"/>'
        yield from (
            f'<circle cx="{x(value)}" cy="{y}" r="4.5" fill="{_COLOURS[n]}"/>' for n, value in enumerate(values)
        )
