"""Cases as JSON lines, plain or compressed with xz."""

import base64
import dataclasses
import functools
import itertools
import json
import lzma
import math
import types
import typing
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from zeropoint import limits
from zeropoint.errors import InvalidModel, located
from zeropoint.spec.case import DTYPES, LIFETIMES, SUBGRAPH, Case, CaseGraph, CaseOperand


def read_cases(path: Path) -> Iterator[Case]:
    """The cases of a .jsonl or .jsonl.xz file. Whether their models are valid is left to NNAPI's rules."""
    try:
        file = lzma.open(path) if path.suffix == ".xz" else path.open("rb")  # noqa: SIM115
    except OSError as error:
        raise InvalidModel(f"cannot read {path}: {error.strerror}") from error
    with file:
        for number in itertools.count(1):
            with located(f"{path}, line {number}"):
                try:
                    line = file.readline(limits.LINE_BYTES + 1)
                except (OSError, EOFError, lzma.LZMAError) as error:
                    raise InvalidModel(f"the file is damaged: {error}") from error
                limits.check(len(line), limits.LINE_BYTES, "bytes or more")
                if not line:
                    return
                if line.isspace():
                    continue
                case = _parse(line)
            yield case


def json_line(case: Case) -> str:
    """The case as `read_cases` reads it, with its newline."""
    return json.dumps(case, default=_encode, separators=(",", ":")) + "\n"


def _encode(value: object) -> object:
    return base64.b64encode(value).decode() if isinstance(value, bytes) else vars(value)


def _parse(line: bytes) -> Case:
    try:
        fields = json.loads(line)
    except (ValueError, RecursionError) as error:
        cause = f"{error.msg} (column {error.colno})" if isinstance(error, json.JSONDecodeError) else error
        raise InvalidModel(f"this is not valid JSON: {cause}") from error
    try:
        case: Case = _decoder(Case)(fields)
    except _Misfit as misfit:
        raise InvalidModel(f"{misfit.path.lstrip('.') or 'the case'} {misfit}") from None
    for index, graph in enumerate(case.graphs):
        with located(f"referenced graph {index - 1}" if index else None):
            _check_graph(graph, len(case.referenced))
    return case


class _Misfit(Exception):
    """A JSON value that does not fit its field. `path` grows as the exception leaves each enclosing value."""

    path = ""


@functools.cache
def _decoder(annotation: Any) -> Callable[[Any], Any]:
    """The function that turns a JSON value into a value of this type, or raises `_Misfit`."""

    def expect(value: Any, wanted: str, *kinds: type) -> Any:
        if type(value) not in kinds:
            raise _Misfit(f"must be {wanted}, not {json.dumps(value):.40}")
        return value

    def part(decode: Callable[[Any], Any], value: Any, key: int | str) -> Any:
        try:
            return decode(value)
        except _Misfit as misfit:
            misfit.path = (f"[{key}]" if isinstance(key, int) else f".{key}") + misfit.path
            raise

    def record(value: Any) -> Any:
        if missing := members.keys() - expect(value, "an object", dict).keys():
            raise _Misfit(f"lacks the field {min(missing)!r}")
        return annotation(*[part(decode, value[name], name) for name, decode in members.items()])

    def binary(value: Any) -> bytes:
        try:
            return base64.b64decode(expect(value, "a string", str), validate=True)
        except ValueError as error:
            raise _Misfit(f"is not valid base64: {error}") from None

    def real(value: Any) -> float:
        if not abs(expect(value, "a number", int, float)) <= 1e300:
            raise _Misfit("must be finite")
        return float(value)

    if dataclasses.is_dataclass(annotation):
        members = {name: _decoder(hint) for name, hint in typing.get_type_hints(annotation).items()}
        return record
    if arguments := typing.get_args(annotation):
        inner = _decoder(arguments[0])
        if isinstance(annotation, types.UnionType):
            return lambda value: None if value is None else inner(value)
        return lambda value: tuple([part(inner, x, i) for i, x in enumerate(expect(value, "a list", list))])
    if annotation in (bytes, float):
        return binary if annotation is bytes else real
    wanted = {int: "an integer", bool: "true or false", str: "a string"}[annotation]
    return lambda value: expect(value, wanted, annotation)


def _check_graph(graph: CaseGraph, referenced: int) -> None:
    lists = [graph.input_indexes, graph.output_indexes, *(op.inputs + op.outputs for op in graph.operations)]
    for index in itertools.chain(*lists):
        if not 0 <= index < len(graph.operands):
            raise InvalidModel(f"there is no operand {index}: the graph has {len(graph.operands)}")
    for index, operand in enumerate(graph.operands):
        if cause := _fault(operand, referenced):
            raise InvalidModel(f"operand {index} ({operand.name!r}) {cause}")


def _fault(operand: CaseOperand, referenced: int) -> str | None:
    if operand.type not in DTYPES:
        return f"has the unknown type {operand.type!r}"
    if operand.lifetime not in LIFETIMES:
        return f"has the unknown lifetime {operand.lifetime!r}"
    if min(operand.dimensions, default=0) < 0:
        return f"has a negative dimension: {list(operand.dimensions)}"
    size = math.prod(operand.dimensions) * DTYPES[operand.type].itemsize
    if operand.data and len(operand.data) != size:
        return f"has {len(operand.data)} bytes of data, but {operand.type}{list(operand.dimensions)} takes {size}"
    if DTYPES[operand.type].kind == "b" and max(operand.data, default=0) > 1:
        return f"holds the byte {max(operand.data)}, but a boolean is 0 or 1"
    refers = operand.type == operand.lifetime and operand.values.size == 1 and operand.values[0] < referenced
    if SUBGRAPH in (operand.type, operand.lifetime) and not refers:
        return f"does not refer to one of the {referenced} referenced graphs"
    return None
