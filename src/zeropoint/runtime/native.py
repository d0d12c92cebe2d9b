"""The native executor of a graph."""

from zeropoint.codegen.compiler import compile_graph, has_kernel
from zeropoint.codegen.targets import find_target
from zeropoint.errors import UnsupportedModel, UnsupportedParts
from zeropoint.ir import Graph, Node
from zeropoint.passes import optimize
from zeropoint.runtime.executor import Executor
from zeropoint.runtime.loaded import LoadedProgram
from zeropoint.runtime.pool import usable_threads
from zeropoint.runtime.segments import SegmentedExecutor


def native_executor(graph: Graph, target_name: str, threads: int, strict: bool) -> Executor:
    target, threads = find_target(target_name), usable_threads(threads)

    def native(part: Graph) -> Executor:
        return LoadedProgram(compile_graph(part, target, threads), part)

    graph = optimize(graph)
    without_kernel = {node.origin: node for node in graph.nodes if not has_kernel(node)}
    if not without_kernel:
        return native(graph)
    if strict:
        raise UnsupportedParts([_refusal(node) for node in without_kernel.values()])
    return SegmentedExecutor(graph, has_kernel, native)


def _refusal(node: Node) -> UnsupportedModel:
    types = ", ".join(f"{value.type.dtype}{list(value.shape)}" for value in node.inputs)
    error = UnsupportedModel(
        f"{type(node.op).__name__} of {types} has no native kernel",
        hint="without strict, it runs on the reference executor",
    )
    error.places.append(str(node.origin))
    return error
