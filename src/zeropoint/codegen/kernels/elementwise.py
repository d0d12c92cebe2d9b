"""The loop of every elementwise kernel, with broadcasting."""

from collections.abc import Callable, Sequence

from zeropoint.codegen.dsl import Val
from zeropoint.codegen.kernels.loops import Nest, broadcast_strides, vectors
from zeropoint.codegen.lowering import Lowering
from zeropoint.codegen.steps import Kernel, Placed

_MAX_REPEATED_INSTRUCTIONS = 15  # A longer function is not emitted again for the end of a row.


def map_elements(
    low: Lowering,
    name: str,
    inputs: Sequence[Placed],
    result: Placed,
    prepare: Callable[[Kernel], Callable[[list[Val]], Val]],
    lanes: int,
    instructions: float,
    fault: str = "",
) -> None:
    """Emit result = f(inputs), `lanes` elements at a time. `prepare` binds any constants, and returns f.

    `instructions` estimates one call of f. Every lane that f sees holds real data, so it may refuse any of them.
    """
    arrays = [*inputs, result]
    nest = Nest.over(result.shape, *(broadcast_strides(array.shape, len(result.shape)) for array in arrays))
    with low.step(name, result.size / lanes * instructions, nest.rows, fault=fault) as k:
        sources = [k.input(x, nest.reach(k, i, x.size)).with_strides(1) for i, x in enumerate(inputs)]
        y = k.output(result, nest.reach(k, len(inputs), result.size)).with_strides(1)
        function = prepare(k)
        with nest.runs(k) as offsets:
            for first, count in vectors(k, nest.shape[-1], lanes, once=instructions > _MAX_REPEATED_INSTRUCTIONS):
                # In turn: with the last lane repeated, LLVM 22 makes a load of two 64-bit lanes a broadcast on AVX-512.
                repeated = [lane % count for lane in range(lanes)]
                values = [
                    x.load(at + first, lanes=count).shuffle(repeated) if strides[-1] else x.load(at).splat(lanes)
                    for x, at, strides in zip(sources, offsets, nest.strides, strict=False)
                ]
                y.store(offsets[-1] + first, value=function(values), count=count)
