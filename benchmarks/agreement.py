"""Whether any models give the outputs of their own runtime, on seeded random inputs.

    python benchmarks/agreement.py MODEL... [--size NAME=N]... [--runs N]

A .tflite model is compared with LiteRT's reference kernels. An ONNX model is compared with onnxruntime node by
node, and with the optimizations that turn the QDQ form into the operator form. Runs follow each other on one session,
so state counts too. The exit status is 1 if a model is refused, or if an integer output agrees with no oracle.
"""

import argparse
import functools
from pathlib import Path

import numpy as np

import zeropoint
from zeropoint.cli.options import parse_sizes
from zeropoint.frontends.onnx import parse
from zeropoint.tools.arguments import random_inputs
from zeropoint.tools.speed.bench import compare
from zeropoint.tools.speed.peers import find_peer, format_of


def litert_oracles(model, session):
    litert = find_peer("litert").imported()
    interpreter = litert.Interpreter(str(model), experimental_op_resolver_type=litert.OpResolverType.BUILTIN_REF)
    interpreter.allocate_tensors()

    def run(inputs):
        for detail, x in zip(interpreter.get_input_details(), inputs, strict=True):
            interpreter.set_tensor(detail["index"], x)
        interpreter.invoke()
        return [interpreter.get_tensor(detail["index"]) for detail in interpreter.get_output_details()]

    return {"LiteRT reference": run}


def onnxruntime_oracles(model, session):
    onnxruntime = find_peer("onnxruntime").imported()

    def run(peer, inputs):
        return peer.run(None, {info.name: x for info, x in zip(session.inputs, inputs, strict=True)})

    def oracle(level, option):
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level, options.intra_op_num_threads, options.log_severity_level = level, 1, 4
        options.add_session_config_entry(option, "1")
        return functools.partial(run, onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"]))

    levels = onnxruntime.GraphOptimizationLevel
    return {
        "onnxruntime, node by node": oracle(levels.ORT_DISABLE_ALL, "session.x64quantprecision"),
        "optimized": oracle(levels.ORT_ENABLE_ALL, "session.x64quantprecision"),
        # Only this fuses every int8 QDQ group. It cannot be combined with the other option, so it needs VNNI.
        "optimized, keeping int8": oracle(levels.ORT_ENABLE_ALL, "session.qdqisint8allowed"),
    }


def report(model, sizes, runs):
    """Prints one model's result, and returns whether it agrees."""
    is_onnx = format_of(model) == "ONNX"
    ports = parse(model.read_bytes(), model).graph.inputs if is_onnx else []
    own_sizes = {name: size for name, size in sizes.items() if any(name in (port.dimensions or ()) for port in ports)}
    session = zeropoint.compile(zeropoint.read(model, sizes=own_sizes))
    cases = [random_inputs(session.inputs, seed) for seed in range(runs)]
    ours = [y for inputs in cases for y in session.run(*inputs)]
    in_numpy = sorted({origin.name for origin in session.reference_operators})
    print(
        f"{model.name}: {f'native but for {in_numpy}' if in_numpy else 'native'}, {sum(y.size for y in ours):,} values"
    )
    agrees = False
    for name, run in (onnxruntime_oracles if is_onnx else litert_oracles)(model, session).items():
        theirs = [y for inputs in cases for y in run(inputs)]
        agreement = compare(ours, theirs)
        agrees |= agreement.integers_equal
        pairs = [(a.astype(float), b.astype(float)) for a, b in zip(ours, theirs, strict=True) if a.shape == b.shape]
        gap = max((np.abs(a - b).max(initial=0) for a, b in pairs), default=np.inf)
        largest = max((np.abs(b).max(initial=0) for _, b in pairs), default=0)
        verdict = f"{agreement.differing_values:,} differ, by up to {gap:.2g} in values of up to {largest:.2g}"
        print(f"  {name}: {'identical' if agreement.equal else verdict}")
    return agrees


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--size", action="append", help="for each model that has this symbolic dimension")
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    failed = False
    for model in arguments.models:
        try:
            failed |= not report(model, parse_sizes(arguments.size), arguments.runs)
        except Exception as error:  # Peers raise whatever they like.
            print(f"{model.name}: {type(error).__name__}: {str(error)[:600]}")
            failed = True
    raise SystemExit(failed)


if __name__ == "__main__":
    main()
