"""Choosing a target, and each intrinsic against its portable definition."""

import ctypes
import platform

import numpy as np
import pytest
from support.compare import assert_identical
from support.layers import Network

import zeropoint
from zeropoint.codegen import llvm, targets
from zeropoint.codegen.compiler import compile_graph
from zeropoint.codegen.dsl import F32, I16, I32, POINTER, Buffer, Function
from zeropoint.codegen.targets import TARGETS, Dot, find_target, missing_features
from zeropoint.passes import optimize

RUNNABLE = [name for name, target in TARGETS.items() if target.features and not missing_features(target)]


def primitives(target, a, b, c):
    small = [(x >> 12).to(F32) for x in (a, b, c)]
    return [
        *(target.dot(form, c, a, b) for form in target.dots if form is not Dot.FLOAT),
        target.dot(Dot.FLOAT, *small),
        target.with_sign_of(a, b | 1),
        target.pack(a >> 15, b >> 15),
        target.pack_unsigned(a >> 14, b >> 14),
        target.pack(a.view(I16) >> 6, b.view(I16)),
    ]


def run_primitives(target, inputs):
    f = Function([POINTER, POINTER])
    outputs = np.zeros((len(inputs), 8, target.lanes), np.int32)
    x, y = (
        Buffer.of(pointer, I32, array.shape) for pointer, array in zip(f.parameters, (inputs, outputs), strict=True)
    )
    with f.loop(len(inputs)) as row:
        for number, result in enumerate(primitives(target, *(x.load(row, i, lanes=target.lanes) for i in range(3)))):
            y.store(row, number, value=result.view(I32))
    code = llvm.LoadedObject(
        llvm.compile_object(llvm.module_text([f.text("f")], f.declarations.values()), target.features)
    )
    ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_void_p] * 2)(code.address("f"))(inputs.ctypes.data, outputs.ctypes.data)
    return outputs


@pytest.mark.parametrize("name", RUNNABLE)
def test_each_intrinsic_equals_its_portable_definition(name, rng):
    target = TARGETS[name]
    shape = (500, 3, 4 * target.lanes)
    edges = rng.choice(np.array([0, 1, 127, 128, 129, 255], np.uint8), shape)
    inputs = np.where(rng.random(shape) < 0.6, edges, rng.integers(0, 256, shape, np.uint8)).view(np.int32)
    assert_identical(run_primitives(target, inputs), run_primitives(find_target(f"{name}-emulated"), inputs))


@pytest.mark.skipif(platform.machine().lower() not in ("x86_64", "amd64"), reason="the tuned targets are x86-64")
@pytest.mark.parametrize(
    ("name", "instruction"),
    [("x86-64-avx512vnni", b"vpdpbusd"), ("x86-64-avx2", b"vpmaddwd")],
)
def test_each_tuned_target_compiles_to_its_own_instructions_on_any_x86(name, instruction, monkeypatch, rng):
    net = Network(rng)
    y = net.conv(net.depthwise(net.conv(net.input(1, 9, 9, 32), 64, (3, 3))), 40)
    compile_object = llvm.compile_object
    monkeypatch.setattr(llvm, "compile_object", lambda *arguments: compile_object(*arguments, assembly=True))
    assert instruction in compile_graph(optimize(net.builder.build(y)), TARGETS[name]).code


@pytest.mark.parametrize(
    ("features", "best"),
    [
        (TARGETS["x86-64-avx512vnni"].features, "x86-64-avx512vnni"),
        ((*TARGETS["x86-64-avx2"].features, "avx512f", "avx512bw"), "x86-64-avx2"),
        (("avx2",), "generic"),
        ((), "generic"),
    ],
)
def test_host_chooses_by_features(features, best, monkeypatch):
    monkeypatch.setattr(targets, "host_features", lambda: frozenset(features))
    assert find_target("host").name == best


def test_a_target_that_the_cpu_lacks_is_refused(monkeypatch, rng):
    monkeypatch.setattr(targets, "host_features", lambda: frozenset(TARGETS["x86-64-avx2"].features))
    net = Network(rng)
    graph = net.builder.build(net.conv(net.input(1, 2, 2, 4), 4))
    with pytest.raises(zeropoint.UnsupportedModel, match=r"cannot run the target x86-64-avx512vnni: it lacks avx512f"):
        zeropoint.compile(graph, target="x86-64-avx512vnni")
    with pytest.raises(zeropoint.InvalidInput, match="no target named 'avx9'"):
        zeropoint.compile(graph, target="avx9")
