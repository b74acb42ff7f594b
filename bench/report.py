"""Figures as Markdown and as a plot. Any program may lack any figure at any size."""

import math
import statistics
from collections.abc import Iterator, Sequence

from bench.limits import Peak
from bench.measure import IDLE_SECONDS, Figures
from bench.sizes import SIZES

Results = dict[str, dict[str, Figures]]
"""By the size's title and the program's name."""
Peaks = dict[str, dict[str, Peak]]
"""By the limit's title and the program's name."""

_TITLES = {
    "hot-plug": "Hot-plug to list, ms",
    "hot-plug-cpu": "CPU for a hot-plug, ms",
    "unplug": "Unplug to list, ms",
    "unplug-cpu": "CPU for an unplug, ms",
    "restart": "Return after a restart, ms",
    "allocate": "Allocate, ms",
    "start": "Start to first list, ms",
    "rss": "RSS, MiB",
    "wake-ups": f"Idle wake-ups in {IDLE_SECONDS} s",
    "idle-cpu": f"Idle CPU in {IDLE_SECONDS} s, ms",
}
_PLOTTED = ("hot-plug", "hot-plug-cpu", "restart", "allocate", "start", "rss")
_COLOURS = ("#1f6feb", "#d97706", "#6e7781")
_ROW_HEIGHT = 18


def _number(value: float) -> str:
    if value >= 100 or value == int(value):
        return f"{value:,.0f}"
    return f"{value:.1f}" if value >= 1 else f"{value:.2f}"


def _row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def _head(*cells: str) -> Iterator[str]:
    yield _row(*cells)
    yield "|---" * len(cells) + "|"


def _cell(figure: str, samples: list[float] | str) -> str:
    if isinstance(samples, str):
        return samples
    median = _number(statistics.median(samples))
    if figure == "allocate":
        return f"{median} (p99 {_number(statistics.quantiles(samples, n=100)[98])})"
    return f"{median} ({_number(min(samples))}-{_number(max(samples))})" if len(samples) > 1 else median


def _medians(by_program: dict[str, Figures], figure: str) -> dict[str, float]:
    """Only those above 0, which a ratio and a logarithmic axis can take."""
    samples = {program: figures.get(figure) for program, figures in by_program.items()}
    medians = {program: statistics.median(values) for program, values in samples.items() if isinstance(values, list)}
    return {program: median for program, median in medians.items() if median > 0}


def size_table(results: Results, programs: Sequence[str]) -> Iterator[str]:
    if not results:
        return
    yield from _head("Figure", "Program", *results)
    for figure, title in _TITLES.items():
        label = title
        for program in programs:
            samples = [by_program.get(program, {}).get(figure) for by_program in results.values()]
            if any(samples):
                yield _row(label, program, *(_cell(figure, values or "-") for values in samples))
                label = ""


def growth_table(results: Results, programs: Sequence[str]) -> Iterator[str]:
    """How many times the CPU a hot-plug takes among ten times the devices."""
    rows = []
    for size in SIZES:
        if size.title in results and size.tenth in results:
            large, small = (_medians(results[title], "hot-plug-cpu") for title in (size.title, size.tenth))
            ratios = {program: f"{large[program] / small[program]:.1f} times" for program in large.keys() & small}
            if ratios:
                rows.append(_row(f"{size.title} against {size.tenth}", *(ratios.get(name, "-") for name in programs)))
    if rows:
        yield from _head("CPU for a hot-plug", *programs)
        yield from rows


def _peak_cell(peak: Peak) -> str:
    if peak.mebibytes is None:
        return f"{peak.failure}"
    if peak.failure:
        return f"{peak.failure}; {_number(peak.mebibytes)} until then"
    return f"{_number(peak.mebibytes)} ({peak.seconds:.1f} s)"


def peak_table(peaks: Peaks) -> Iterator[str]:
    if not peaks:
        return
    yield from _head("Peak memory, MiB (and the time to get there)", *next(iter(peaks.values())))
    for title, by_program in peaks.items():
        yield _row(title, *map(_peak_cell, by_program.values()))


def svg(results: Results, programs: Sequence[str]) -> Iterator[str]:
    """Medians as dots on a logarithmic axis, one panel for each figure."""
    colours = dict(zip(programs, _COLOURS, strict=False))
    medians = {figure: {title: _medians(row, figure) for title, row in results.items()} for figure in _PLOTTED}
    shown = [figure for figure in _PLOTTED if any(medians[figure].values())]
    panel_height = 62 + _ROW_HEIGHT * len(results)
    height = 50 + panel_height * math.ceil(len(shown) / 2)
    yield f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 900 {height}" font-family="sans-serif" font-size="12">'
    yield f'<rect width="900" height="{height}" fill="white"/>'
    for number, (program, colour) in enumerate(colours.items()):
        yield f'<text x="{20 + 110 * number}" y="22" fill="{colour}">&#9679; {program}</text>'
    yield '<text x="880" y="22" text-anchor="end" fill="#555">Medians, on logarithmic axes. Left is better.</text>'
    for index, figure in enumerate(shown):
        left, top = 20 + 440 * (index % 2), 55 + panel_height * (index // 2)
        yield from _panel(_TITLES[figure], medians[figure], colours, left, top)
    yield "</svg>"


def _panel(
    title: str, rows: dict[str, dict[str, float]], colours: dict[str, str], left: int, top: int
) -> Iterator[str]:
    powers = [math.log10(value) for medians in rows.values() for value in medians.values()]
    low = math.floor(min(powers))
    high = max(math.ceil(max(powers)), low + 1)

    def x(value: float) -> float:
        return round(left + 100 + 300 * (math.log10(value) - low) / (high - low), 1)

    bottom = top + 12 + _ROW_HEIGHT * len(rows)
    yield f'<text x="{left}" y="{top}" font-weight="bold">{title}</text>'
    for tick in (10.0**power for power in range(low, high + 1)):
        yield f'<path d="M{x(tick)} {top + 8}V{bottom}" stroke="#ddd"/>'
        yield f'<text x="{x(tick)}" y="{bottom + 14}" text-anchor="middle" fill="#555">{tick:,g}</text>'
    for row, (size, medians) in enumerate(rows.items()):
        y = top + 20 + _ROW_HEIGHT * row
        yield f'<text x="{left}" y="{y + 4}">{size}</text>'
        if medians:
            yield f'<path d="M{x(min(medians.values()))} {y}H{x(max(medians.values()))}" stroke="#999"/>'
        for program, value in reversed(medians.items()):  # The first program's dot lies on top.
            yield f'<circle cx="{x(value)}" cy="{y}" r="4.5" fill="{colours[program]}"/>'
