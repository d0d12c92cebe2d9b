"""LiteRT's reference kernels, as an oracle."""

from support.needs import peer


def litert_interpreter(model, kernels="BUILTIN_REF"):
    litert = peer("ai_edge_litert.interpreter")
    return litert.Interpreter(model_content=bytes(model), experimental_op_resolver_type=litert.OpResolverType[kernels])


def run_litert(model, kernels="BUILTIN_REF"):
    """The outputs of a `tflite_writer.Model` for its own feeds."""
    interpreter = litert_interpreter(model, kernels)
    interpreter.allocate_tensors()
    for details, x in zip(interpreter.get_input_details(), model.feeds, strict=True):
        if x.size:
            interpreter.set_tensor(details["index"], x)
    interpreter.invoke()
    return [interpreter.get_tensor(details["index"]) for details in interpreter.get_output_details()]
