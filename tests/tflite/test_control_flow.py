"""Variables, branches, loops, run-time shapes and signatures, against LiteRT."""

import pickle
import time

import numpy as np
import pytest
from support.litert import litert_interpreter, run_litert
from support.stateful import accumulator, counting_loop, handle, two_signatures
from support.tflite_writer import Model, Operator, Tensor, constant, variable

import zeropoint
from zeropoint import InvalidInput, InvalidModel, UnsupportedModel

X = np.array([1, 2], np.int32)


def lists(arrays):
    return [array.tolist() for array in arrays]


def test_a_variable_is_set_once_and_survives_between_runs(backend):
    model = accumulator()
    session, peer = zeropoint.load(bytes(model), **backend), litert_interpreter(model)
    peer.allocate_tensors()
    peer.set_tensor(peer.get_input_details()[0]["index"], X)
    for expected in ([11, 22], [12, 24], [13, 26]):
        peer.invoke()
        assert lists(session.run(X)) == [peer.get_tensor(peer.get_output_details()[0]["index"]).tolist()] == [expected]
    assert session.is_stateful and (len(session.inputs), len(session.outputs)) == (1, 1)
    session.reset()
    assert lists(session.run(X)) == [[11, 22]]


def test_state_can_be_saved_and_only_runs_change_it(backend):
    session = zeropoint.load(bytes(accumulator()), **backend)
    session.run(X)[0][:] = 0
    saved = session.state
    assert lists(saved.values()) == [[11, 22]]
    assert [12, 24] in lists(session.trace(X).values())
    with pytest.raises(InvalidInput):
        session.run(X[:1])
    twin = pickle.loads(pickle.dumps(session))
    assert lists(session.run(X)) == lists(twin.run(X)) == [[12, 24]]
    session.reset(saved)
    saved["variable total"][:] = 0
    assert lists(session.run(np.array([1, 0, 2], np.int32)[::2])) == [[12, 24]]


@pytest.mark.parametrize(
    ("state", "cause"),
    [
        ({"other": X}, "no state named"),
        ({"variable total": X * 1.0}, "dtype int32"),
        ({"variable total": X[:1]}, "shape"),
    ],
)
def test_a_state_that_does_not_fit_is_refused(state, cause):
    session = zeropoint.load(bytes(accumulator()))
    with pytest.raises(InvalidInput, match=cause):
        session.reset(state)
        session.run(X)


def test_a_stateless_graph_takes_and_returns_the_state():
    graph = zeropoint.read(bytes(accumulator()))
    assert lists(zeropoint.compile(graph.stateless()).run(X, graph.state[0].initial)) == [[11, 22], [11, 22]]


def test_a_variable_may_grow(backend):
    (declare, log), x = handle("log"), variable(X, "int32")
    before, after = Tensor("int32", (0,)), x.like()
    model = Model(
        declare,
        Operator("READ_VARIABLE", [log], [before]),
        Operator("CONCATENATION", [before, x], [after], {"axis": 0}),
        Operator("ASSIGN_VARIABLE", [log, after], []),
        outputs=[after],
    )
    session = zeropoint.load(bytes(model), **backend)
    assert [session.run(X * n)[0].tolist() for n in (1, 3)] == [[1, 2], [1, 2, 3, 6]]


def branch(name):
    x = Tensor("int32", (2,))
    return Model(Operator(name, [x, constant([10, 10])], [Tensor("int32", (2,))]))


def choice(flag, *branches):
    operator = Operator("IF", [variable([flag], "bool"), variable(X, "int32")], [Tensor("int32", (2,))])
    operator.options = {"then": 1, "else": 2}
    return Model(operator, subgraphs=branches)


@pytest.mark.parametrize(("flag", "expected"), [(True, [11, 12]), (False, [10, 20])])
def test_if_runs_one_branch(backend, flag, expected):
    model = choice(flag, branch("ADD"), branch("MUL"))
    assert lists(zeropoint.load(bytes(model), **backend).run(*model.feeds)) == lists(run_litert(model)) == [expected]


@pytest.mark.parametrize("turns", [0, 1, 6])
def test_a_loop_may_grow_a_tensor_and_assign_to_a_variable(backend, turns):
    model = counting_loop(turns)
    session = pickle.loads(pickle.dumps(zeropoint.load(bytes(model), **backend)))
    counts = [7, *range(turns)]
    assert lists(session.run(*model.feeds)) == lists(run_litert(model)) == [counts, [sum(range(turns))]]
    assert lists(session.run(*model.feeds)) == [counts, [2 * sum(range(turns))]]
    assert session.trace(*model.feeds)[model.tensors.index(model.outputs[0])].tolist() == counts


def test_an_endless_loop_stops_at_its_timeout_and_leaves_the_state(monkeypatch):
    model = counting_loop(2**31 - 1)
    session = zeropoint.load(bytes(model), "reference", loop_timeout=3)
    ticks = iter(range(10**6))
    monkeypatch.setattr(time, "monotonic", lambda: next(ticks) / 10)
    with pytest.raises(InvalidInput, match=r"\(WHILE\): the loop did not end within its timeout of 3 s"):
        session.run(*model.feeds)
    assert lists(session.state.values()) == [[0]]


def test_a_shape_may_arrive_at_run_time(backend):
    x, shape = variable(np.arange(6), "float32"), variable([2, 3], "int32")
    doubled = x.like()
    model = Model(Operator("ADD", [x, x], [doubled]), Operator("RESHAPE", [doubled, shape], [x.like()]))
    session = zeropoint.load(bytes(model), **backend)
    assert lists(session.run(*model.feeds)) == lists(run_litert(model))
    assert lists(session.run(x.data, np.array([-1, 2], np.int32))) == [[[0, 2], [4, 6], [8, 10]]]
    with pytest.raises(InvalidModel, match=r"operator 1 \(RESHAPE\)"):
        session.run(x.data, np.array([4, 2], np.int32))


def test_a_model_loads_even_if_its_stored_image_is_too_small():
    x = Tensor("float32", (1, 1, 1, 1), signature=(1, -1, -1, 1))
    options = {"padding": 1, "stride_h": 1, "stride_w": 1}
    model = Model(Operator("CONV_2D", [x, constant(np.ones((1, 3, 3, 1)), "float32")], [x.like()], options))
    assert lists(zeropoint.load(bytes(model), "reference").run(np.ones((1, 3, 4, 1), np.float32))) == [[[[[9], [9]]]]]


def test_a_composite_is_its_decomposition_in_a_static_graph():
    x, t, y = variable(X, "int32"), Tensor("int32", (2,)), Tensor("int32", (2,))
    options = {"name": "add ten", "subgraph": 1, "attributes": [0, 0, 1]}
    calls = [Operator("STABLEHLO_COMPOSITE", [a], [b], options) for a, b in ((x, t), (t, y))]
    model = Model(*calls, subgraphs=[branch("ADD")])
    session = zeropoint.load(bytes(model), strict=True)
    assert lists(session.run(X)) == lists(run_litert(model)) == [[21, 22]]
    assert [node.origin.index for node in session.graph.nodes] == [0, 1]


def test_signatures_have_their_own_names_and_share_the_state():
    session = zeropoint.load(bytes(two_signatures()))
    assert session.signatures == ("add", "scale")
    add, scale = map(session.signature, session.signatures)
    assert [info.name for info in (*scale.inputs, *scale.outputs)] == ["factor", "product"]
    assert lists(add.run(amount=X)) == [[11, 22]]
    assert lists(scale.run(factor=X)) == [[11, 44]]
    assert lists(session.run(X)) == [[12, 46]]
    with pytest.raises(InvalidInput, match="no signature named 'subtract'"):
        session.signature("subtract")


def test_unsupported_operators_inside_branches_are_listed_on_loading():
    with pytest.raises(UnsupportedModel) as refusal:
        zeropoint.read(bytes(choice(True, branch("One"), branch("Other"))))
    assert [part.places for part in refusal.value.parts] == [
        ["operator 0 (IF)", "subgraph 1", "operator 0 (custom op 'One')"],
        ["operator 0 (IF)", "subgraph 2", "operator 0 (custom op 'Other')"],
    ]


def test_branches_that_do_not_fit_are_refused():
    x = Tensor("float32", (2,))
    with pytest.raises(InvalidModel, match=r"subgraph 2: the inputs are \(float32\), but must be \(int32\)"):
        zeropoint.read(bytes(choice(True, branch("ADD"), Model(Operator("ADD", [x, x], [x.like()])))))
    with pytest.raises(InvalidModel, match="subgraph 2 does not exist"):
        zeropoint.read(bytes(choice(True, branch("ADD"))))


def test_a_subgraph_that_calls_itself_is_refused():
    x = variable(X, "int32")
    with pytest.raises(UnsupportedModel, match="too deeply"):
        zeropoint.read(bytes(Model(Operator("STABLEHLO_COMPOSITE", [x], [x.like()], {"subgraph": 0}))))


@pytest.mark.parametrize("model", [counting_loop(2), two_signatures()], ids=["loop", "signatures"])
def test_damage_to_the_structure_is_refused_or_harmless(model, rng):
    data, refused = bytes(model), 0
    for position in rng.choice(len(data), 400, replace=False):
        damaged = bytearray(data)
        damaged[position] = rng.choice([0, 1, 2, 3, 5, 255])
        try:
            zeropoint.load(damaged, "reference", loop_timeout=0.01).run(*model.feeds)
        except zeropoint.Error:
            refused += 1
    assert 0 < refused < 400
