"""Rewrites from graph to graph. None of them changes a result, and none is needed by the reference executor."""

from zeropoint.ir import Graph
from zeropoint.passes.convolutions import fold_padding, lower_fully_connected
from zeropoint.passes.dead_channels import drop_constant_channels
from zeropoint.passes.halves import widen_halves
from zeropoint.passes.moves import merge_moves
from zeropoint.passes.rewrite import prune, rewrite
from zeropoint.passes.tables import Lookup, make_tables, restore_formulas

__all__ = ["Lookup", "optimize"]


def optimize(graph: Graph) -> Graph:
    """The same function, in the ops that the native back end does best."""
    graph = rewrite(graph, widen_halves)
    graph = rewrite(prune(graph), lower_fully_connected)
    graph = rewrite(graph, fold_padding)
    graph = drop_constant_channels(graph)
    graph = rewrite(graph, merge_moves)
    graph = rewrite(graph, make_tables)
    return rewrite(graph, restore_formulas)
