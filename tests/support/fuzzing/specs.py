"""Mutated JSON lines of the NNAPI corpus."""

import base64
import functools
import json
import lzma

import numpy as np

from support.fuzzing import values
from support.needs import shared
from support.random_operators import pick
from zeropoint.spec.case import DTYPES, LIFETIMES

_MOST_BYTES = 12_000


@functools.cache
def files():
    """The first short lines of each file of the corpus."""
    groups = []
    for path in sorted(shared("conformance/nnapi").glob("*/*.jsonl.xz")):
        with lzma.open(path) as file:
            *lines, _ = file.read(10 * _MOST_BYTES).split(b"\n")
        groups.append([line for line in lines if len(line) <= _MOST_BYTES])
    return list(filter(None, groups))


def mutant(rng):
    line = pick(rng, *pick(rng, *files()))
    if rng.random() < 0.04:
        return values.damaged(rng, line)
    case = json.loads(line)
    for _ in values.times(rng):
        graph = pick(rng, case["main"], *case["referenced"])
        pick(rng, _change_operand, _change_operand, _change_operand, _change_alike, _change_wiring)(rng, graph)
    if rng.random() < 0.5:  # A declared result would refuse most changes of shape.
        for x in case["main"]["operands"]:
            if x["lifetime"] == "SUBGRAPH_OUTPUT":
                x["dimensions"], x["data"] = [], ""
    if rng.random() < 0.05:
        _change_anything(rng, case)
    return json.dumps(case).encode()


def store(x, array):
    x["data"] = base64.b64encode(array.tobytes()).decode()


def _rewrite(x, change):
    data = np.frombuffer(base64.b64decode(x["data"]), DTYPES[x["type"]])
    store(x, change(data) if data.size else data)


def _reshape(x, shape):
    _rewrite(x, lambda data: values.refitted(data, shape))
    x["dimensions"] = shape


def _change_operand(rng, graph):
    x = pick(rng, *graph["operands"])
    match rng.integers(12):
        case 0 | 1:
            _reshape(x, values.shape(rng, x["dimensions"], "int64"))
        case 2:
            name = pick(rng, *DTYPES)
            _rewrite(x, lambda data: values.refitted(data, data.shape, DTYPES[name]))
            x["type"] = name
        case 3:
            x["scale"] = values.real(rng, x["scale"])
        case 4:
            x["zero_point"] = values.integer(rng, x["zero_point"])
        case 5:
            x["lifetime"] = pick(rng, *LIFETIMES)
        case 6 if channels := x["channel_quant"]:
            channels["scales"] = values.items(rng, channels["scales"], lambda old: values.real(rng, old))
            channels["channel_dim"] = pick(rng, channels["channel_dim"], values.integer(rng))
        case _:
            _rewrite(x, lambda data: values.elements(rng, data))


def _change_alike(rng, graph):
    """Change every operand that has one size, so that they still agree."""
    old = pick(rng, 1, *(size for x in graph["operands"] for size in x["dimensions"]))
    new = values.integer(rng, old)
    for x in graph["operands"]:
        if old in x["dimensions"]:
            _reshape(x, [new if size == old else size for size in x["dimensions"]])


def _change_wiring(rng, graph):
    operation = pick(rng, *graph["operations"])
    owner, key = pick(
        rng, (operation, "inputs"), (operation, "inputs"), (operation, "outputs"), (graph, "input_indexes")
    )
    owner[key] = values.items(rng, owner[key], lambda _: int(rng.integers(len(graph["operands"]))))


def _change_anything(rng, node):
    """Give some value another JSON type."""
    key = pick(rng, *node) if isinstance(node, dict) else rng.integers(len(node))
    if isinstance(node[key], dict | list) and node[key] and rng.random() < 0.9:
        _change_anything(rng, node[key])
    else:
        node[key] = pick(rng, None, True, "", "\ud800", [], {}, [[]], 10**400, values.integer(rng), values.real(rng))
