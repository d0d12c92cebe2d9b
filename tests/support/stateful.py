"""Small .tflite models with variables, loops and signatures."""

from support.tflite_writer import Model, Operator, Tensor, constant, variable


def handle(name):
    resource = Tensor("resource")
    return Operator("VAR_HANDLE", [], [resource], {"container": "", "shared_name": name}), resource


def initializer(name, values):
    declare, resource = handle(name)
    return Model(declare, Operator("ASSIGN_VARIABLE", [resource, constant(values)], []))


def _update(name, **more):
    (declare, total), x = handle("total"), variable([1, 2], "int32")
    before, after = Tensor("int32", (2,)), Tensor("int32", (2,))
    return Model(
        Operator("CALL_ONCE", [], [], {"subgraph": 1}),
        declare,
        Operator("READ_VARIABLE", [total], [before]),
        Operator(name, [before, x], [after]),
        Operator("ASSIGN_VARIABLE", [total, after], []),
        outputs=[after],
        **more,
    )


def accumulator():
    """Adds its input to a total that starts as [10, 20], and returns the total."""
    return _update("ADD", subgraphs=[initializer("total", [10, 20])])


def two_signatures():
    """The accumulator, and a second signature that multiplies the same total."""
    signatures = {"add": (0, ["amount"], ["sum"]), "scale": (2, ["factor"], ["product"])}
    return _update("ADD", subgraphs=[initializer("total", [10, 20]), _update("MUL")], signatures=signatures)


def counting_loop(turns):
    """Appends each count below its input to a list that starts as [7], and adds it to a variable. Returns both."""

    def number():
        return Tensor("int32", (1,))

    def carried():
        return [number(), number(), Tensor("int32", (1,), signature=(-1,)), Tensor("resource")]

    tested, gap = carried(), number()
    condition = Model(
        Operator("SUB", tested[:2], [gap]), Operator("CAST", [gap], [Tensor("bool", (1,))]), inputs=tested
    )
    count, limit, counts, resource = inputs = carried()
    following, before, after, longer = number(), number(), number(), carried()[2]
    body = Model(
        Operator("ADD", [count, constant([1])], [following]),
        Operator("CONCATENATION", [counts, count], [longer], {"axis": 0}),
        Operator("READ_VARIABLE", [resource], [before]),
        Operator("ADD", [before, count], [after]),
        Operator("ASSIGN_VARIABLE", [resource, after], []),
        inputs=inputs,
        outputs=[following, limit, longer, resource],
    )
    (declare, total), results, result = handle("total"), carried(), number()
    first = [constant([0]), variable([turns], "int32"), constant([7]), total]
    return Model(
        Operator("CALL_ONCE", [], [], {"subgraph": 3}),
        declare,
        Operator("WHILE", first, results, {"condition": 1, "body": 2}),
        Operator("READ_VARIABLE", [results[3]], [result]),
        outputs=[results[2], result],
        subgraphs=[condition, body, initializer("total", [0])],
    )
