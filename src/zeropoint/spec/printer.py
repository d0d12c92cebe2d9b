"""A case of one graph as the text of a spec. Its names only ever become string literals."""

import math
import textwrap
from collections.abc import Iterable

from zeropoint.spec.case import CONSTANTS, INPUT, OUTPUT, Case, CaseOperand

_WIDTH = 120


def spec_text(case: Case, title: str) -> str:
    """A spec that expands to this one case."""
    graph = case.main

    def variables(indexes: Iterable[int]) -> str:
        return ", ".join(f"v{index}" for index in indexes)

    lines = [f"# {ascii(title)[1:-1]}", "model = Model()", ""]
    lines += [f"v{index} = {_declaration(operand)}" for index, operand in enumerate(graph.operands)]
    lines.append("")
    lines += [
        f"model.Operation({operation.type!r}, {variables(operation.inputs)}).To({variables(operation.outputs)})"
        for operation in graph.operations
    ]
    lines += ["", "Example({"]
    lines += [
        f"    v{index}: {_list(graph.operands[index].values, indent=4)},"
        for index in (*graph.input_indexes, *graph.output_indexes)
    ]
    return "\n".join([*lines, "}).DisableLifeTimeVariation()", ""])


def _declaration(x: CaseOperand) -> str:
    quantization = (x.scale, x.zero_point) if x.scale else ()
    arguments = [ascii(x.name), repr((x.type, list(x.dimensions), *quantization))]
    if x.lifetime in CONSTANTS:
        arguments.append(_list(x.values))
    if channels := x.channel_quant:
        arguments.append(f"extraParams=SymmPerChannelQuantParams({channels.channel_dim}, {_list(channels.scales)})")
    kind = "Parameter" if x.lifetime in CONSTANTS else {INPUT: "Input", OUTPUT: "Output"}.get(x.lifetime, "Internal")
    return f"{kind}({', '.join(arguments)})"


def _list(values: Iterable[float], indent: int = 0) -> str:
    text = ", ".join(str(value) if math.isfinite(value) else f"float('{value}')" for value in values)
    if len(text) < _WIDTH / 2:
        return f"[{text}]"
    margin = " " * (indent + 4)
    lines = textwrap.wrap(text, _WIDTH, initial_indent=margin, subsequent_indent=margin, break_on_hyphens=False)
    return "\n".join(["[", *lines, " " * indent + "]"])
