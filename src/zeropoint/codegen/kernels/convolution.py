"""Choosing how to run a convolution: every method that fits estimates its instructions, and the cheapest wins."""

from typing import Protocol

import numpy as np

from zeropoint.codegen.kernels.contraction import DirectPlan, Grid
from zeropoint.codegen.kernels.depthwise import MAX_TAPS, DepthwisePlan
from zeropoint.codegen.kernels.weights import Filters, usable_dots
from zeropoint.codegen.kernels.winograd import WinogradPlan, fits_winograd
from zeropoint.codegen.lowering import Lowering, lowers
from zeropoint.codegen.targets import Dot, Target
from zeropoint.ir import Node
from zeropoint.ops import Conv2D


class Plan(Protocol):
    @property
    def input_dtype(self) -> np.dtype: ...

    @property
    def instructions(self) -> float: ...

    def lower(self, low: Lowering) -> None: ...


def candidate_plans(node: Node, target: Target) -> list[Plan]:
    assert isinstance(node.op, Conv2D)
    filters, groups, dots = Filters.of(node), node.op.groups, usable_dots(node, target)
    outputs, height, width, depth = filters.weights.shape
    plans: list[Plan] = []
    if depth == 1 and height * width <= MAX_TAPS:
        fits_bytes = filters.weights.min() >= -128 and filters.weights.max() <= 127
        plans += [
            DepthwisePlan(node, filters, target, dot, pieces)
            for dot in dots
            if dot.weights != np.int8 or (dot is Dot.BYTES and fits_bytes)
            for pieces in (1, 2, 4, 8)
            if pieces <= node.output.shape[2] and target.lanes * dot.group // pieces >= 4
        ]
    if not plans or outputs > groups:
        plans += [DirectPlan(node, filters, target, dot, Grid.of(node), groups) for dot in dots]
    if fits_winograd(node, filters):
        plans.append(WinogradPlan(node, filters, target))
    return plans


def _best_plan(node: Node, target: Target) -> Plan:
    return min(candidate_plans(node, target), key=lambda plan: plan.instructions)


def _has_constant_weights(node: Node) -> bool:
    x, weights, bias = node.inputs
    return weights.data is not None and bias.data is not None and x.type.dtype != np.float16


def _wanted_input(low: Lowering, node: Node) -> np.dtype:
    return low.plan(_best_plan, node).input_dtype


@lowers(Conv2D, accepts=_has_constant_weights, wants=_wanted_input)
def _lower_convolution(low: Lowering, node: Node) -> None:
    low.plan(_best_plan, node).lower(low)
