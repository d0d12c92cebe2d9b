"""The HTML pages of `diff` and `profile`."""

from pathlib import Path

import numpy as np

from zeropoint.tools import page
from zeropoint.tools.debug.comparison import Diff
from zeropoint.tools.debug.findings import Difference
from zeropoint.tools.debug.places import operators
from zeropoint.tools.profile import Profile, operator_names


def write_diff_page(path: Path, result: Diff, device: str) -> None:
    """`device` is what the title calls the dump."""
    differing = {difference.tensor: (f"d{n}", difference) for n, difference in enumerate(result.differing)}
    bars = []
    for compared in result.compared:
        title = f"{compared.operator} {compared.name}"
        if compared.tensor in differing:
            anchor, d = differing[compared.tensor]
            bars.append(page.Bar(compared.operator, 100 * d.count / d.size, f"{title}: {d.amount}", d.cause, anchor))
        else:
            bars.append(page.Bar(compared.operator, 0, f"{title}: no difference"))
    causes = [
        page.tag("div", page.tag("b", f.cause), f", in {operators(f.operators)}", page.paragraph(f.remark, muted=True))
        for f in result.findings
    ]
    page.write_page(
        path,
        f"{result.model or 'The model'} against {device}",
        page.section(result.summary, *causes, *(page.paragraph(note, muted=True) for note in result.notes)),
        page.section(
            "Operator by operator",
            page.bar_chart("The percentage of values that differ, on the device's own inputs", bars, "g", decades=5),
        ),
        *(_difference(*item) for f in result.findings for item in differing.values() if item[1].cause == f.cause),
    )


def _difference(anchor: str, d: Difference) -> page.Markup:
    wrong, errors = d.errors > 0, d.errors.astype(np.float64)
    if errors.ndim == 4 and errors.shape[1] * errors.shape[2] > 1:
        maps = [
            page.heat_map("Differing values in each pixel", wrong.sum((0, 3)), ",.0f"),
            page.heat_map("Largest difference in each pixel", errors.max((0, 3))),
            page.heat_map("Differing values in each channel", wrong.sum((0, 1, 2)), ",.0f"),
        ]
    else:
        maps = [page.heat_map("The difference of each value", errors.reshape(-1, errors.shape[-1]))]
    return page.section(
        f"Operator {d.operator} ({d.name}): {d.cause}",
        page.paragraph(
            f"Tensor {d.tensor} " * isinstance(d.tensor, int),
            page.tag("code", d.tensor_name),
            f", {list(d.shape)}",
            muted=True,
        ),
        page.paragraph(f"{d.amount}, {d.where}. The worst is {d.worst}."),
        page.paragraph(f"Also fits: {'; '.join(d.also)}.") if d.also else None,
        *map(page.paragraph, d.notes),
        page.side_by_side(*maps),
        anchor=anchor,
    )


def write_profile_page(path: Path, result: Profile) -> None:
    bars, rows = [], [["operators", "kernel", "us", "share", "MACs", "bytes", "over the limit"]]
    longest = max((step.share for step in result.steps), default=0) or 1
    for number, step in enumerate(result.steps):
        names, microseconds = operator_names(step), step.seconds * 1e6
        label, kind = (step.operators[0].index, step.operators[0].name) if step.operators else ("", "copy")
        tip, limit = f"{names}: {microseconds:,.2f} us", max(step.compute_seconds, step.memory_seconds) * 1e6
        group = "on the reference executor" if step.on_reference else kind
        bars.append(page.Bar(label, microseconds, tip, group, f"s{number}", limit))
        times = f"{microseconds:,.2f}", page.meter(step.share / longest, f"{step.share:.1%}")
        costs = f"{step.macs:,}" if step.macs else "", f"{step.bytes_moved:,}", _times(step.distance)
        rows.append([page.tag("span", names, id=f"s{number}"), step.kernel, *times, *costs])
    threads = f"{result.threads} thread{'s' * (result.threads > 1)}"
    page.write_page(
        path,
        f"Profile of {result.model or 'the model'}",
        page.paragraph(f"{result.cpu} ({result.target}), {threads}, the median of {result.runs:,} runs", muted=True),
        page.figures(
            (f"{result.run_seconds * 1e6:,.1f} us", "a whole call"),
            (f"{result.macs:,}", "multiply-adds"),
            (_times(result.distance) or "-", "the least time that this machine's limits allow"),
            (f"{result.arena_bytes:,}", "bytes of arena"),
        ),
        page.section("Step by step", page.bar_chart("Microseconds. The line on a bar is its limit.", bars, ",g")),
        page.section("Steps", page.table(rows, "<<>>>>>")),
    )


def _times(distance: float | None) -> str:
    return "" if distance is None else f"{distance:,.2f}x"
