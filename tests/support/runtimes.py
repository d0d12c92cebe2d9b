"""The runtimes that the named arithmetics stand for, as oracles. Each gives a function from inputs to outputs."""

import platform

import pytest

from support.needs import peer


def outputs_of(interpreter, inputs):
    """One run of a LiteRT interpreter."""
    interpreter.allocate_tensors()
    for details, x in zip(interpreter.get_input_details(), inputs, strict=True):
        if x.size:
            interpreter.set_tensor(details["index"], x)
    interpreter.invoke()
    return [interpreter.get_tensor(details["index"]) for details in interpreter.get_output_details()]


def default_litert(model):
    """LiteRT as it comes. The function's `delegated` tells whether XNNPACK took any operator."""
    if platform.machine().lower() not in ("x86_64", "amd64"):
        pytest.skip("XNNPACK rounds differently on other processors")
    interpreter = peer("ai_edge_litert.interpreter").Interpreter(model_content=bytes(model))
    interpreter.allocate_tensors()

    def run(*inputs):
        return outputs_of(interpreter, inputs)

    run.delegated = any(op["op_name"] == "DELEGATE" for op in interpreter._get_ops_details())
    return run


def tflite_micro(model, outputs=1):
    """It infers no shapes, so those in the file must be right."""
    runtime = peer("tflite_micro.python.tflite_micro.runtime")
    interpreter = runtime.Interpreter.from_bytes(bytes(model), arena_size=1 << 22)

    def run(*inputs):
        for position, x in enumerate(inputs):
            interpreter.set_input(x, position)
        interpreter.invoke()
        return [interpreter.get_output(position) for position in range(outputs)]

    return run


RUNTIMES = {"xnnpack": default_litert, "tflm": tflite_micro}
