import numpy as np
import onnx
import pytest
from harness import evaluate
from models import assert_same, floats, parse, peer_answers

from onnxjit import dims, errors
from onnxjit.graph.load import load
from onnxjit.graph.specialize import specialized

X = {"x": floats(2, 3)}


def with_nodes(nodes, **opsets):
    return parse(f"m (float[2,3] x) => (float[2,3] y) {{ {nodes} }}", **opsets)


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("[n] y = Relu<slope = 1>(x)", "Relu node 'n': unknown attribute 'slope'"),
        ('y = Softmax<axis = "last">(x)', "Softmax node 'y': .*'axis' must be of type INT"),
        ("y = Concat(x, x)", "Concat node 'y': the attribute 'axis' is missing"),
        ("y = Add(x)", "Add node 'y': expected at least 2 inputs, got 1"),
        ("y = Neg(x, x)", "Neg node 'y': expected at most 1 inputs, got 2"),
        ('y = Add("", x)', "Add node 'y': the input 'A' cannot be left out"),
        ("y = Add(x, lost)", "Add node 'y': it needs 'lost'"),
        ("z = Neg(x)", "the model: it needs 'y'"),
        ("z, y = Neg(x)", "it cannot have 2 outputs"),
        ("z = Neg(y) y = Add(x, z)", "depends on its own output"),
        ("y = Neg(x) y = Abs(x)", "'y' is redeclared"),
        ("y = Constant()", "Constant node 'y'"),
    ],
)
def test_a_malformed_node_is_named(nodes, message):
    with pytest.raises(errors.InvalidGraph, match=message):
        evaluate(with_nodes(nodes), X)


def test_nodes_may_come_in_any_order():
    model = with_nodes("""
        y = If(c) <then_branch = t () => (float[2,3] a) { a = Mul(z, z) },
                   else_branch = e () => (float[2,3] b) { b = Abs(z) }>
        c = Constant<value = bool {1}>()
        z = Neg(x)""")
    assert_same(evaluate(model, X), [X["x"] ** 2])


def test_one_error_lists_every_unsupported_operator():
    model = with_nodes(
        """
        z = my.First(x)
        c = Constant<value = bool {1}>()
        y = If(c) <then_branch = t () => (float[2,3] a) { a = Abs(z) },
                   else_branch = e () => (float[2,3] b) { b = Second(z) }>""",
        my=3,
    )
    with pytest.raises(errors.NotImplemented, match=r"Second \(opset 21\), my.First \(opset 3\)"):
        evaluate(model, X)


def test_an_opset_from_the_future_is_refused():
    with pytest.raises(errors.Fail, match=r"opset 99 of ai.onnx.*up to \d+"):
        evaluate(with_nodes("y = Neg(x)", opset=99), X)


FUNCTIONS = """
    <domain: "my", opset_import: ["": 21, "my": 1]>
    Twice <slope: float = 0.5> (a, cap) => (b) {
        once = my.Once<s: float = @slope>(a, cap)
        b = my.Once(once)
    }
    <domain: "my", opset_import: ["": 21]>
    Once <s> (a, cap) => (b) {
        leaky = LeakyRelu<alpha: float = @s>(a)
        [clip] b = Clip(leaky, "", cap)
    }"""


def test_local_functions_pass_on_attributes_and_left_out_inputs():
    graph = """m (float[2,3] x) => (float[2,3] y, float[2,3] z) <float cap = {0.1}> {
        y = my.Twice(x)
        z = my.Twice<slope = 3.0>(x, cap)
    }"""
    x = X["x"]
    want = [np.where(x < 0, x * 0.005, x), np.where(x < 0, x * 0.03, np.minimum(x, 0.1))]
    assert_same(evaluate(parse(graph + FUNCTIONS, my=1), X), want)


def test_an_error_in_a_local_function_names_its_callers():
    graph = "m (float[2,3] x) => (float[2,3] y) <int64 cap = {1}> { [top] y = my.Twice(x, cap) }"
    with pytest.raises(errors.Error, match="'clip' in Once node 'once' in Twice node 'top'"):
        evaluate(parse(graph + FUNCTIONS, my=1), X)


def test_a_function_that_calls_itself_is_refused():
    text = """m (float[2,3] x) => (float[2,3] y) { y = my.Again(x) }
        <domain: "my", opset_import: ["my": 1]> Again (a) => (b) { b = my.Again(a) }"""
    with pytest.raises(errors.InvalidGraph, match="Again calls itself"):
        evaluate(parse(text, my=1), X)


def test_sparse_initializers_and_attributes():
    def sparse(name, indices):
        values = onnx.numpy_helper.from_array(np.array([5, 7], "f"), name)
        indices = onnx.numpy_helper.from_array(np.array(indices))
        return onnx.helper.make_sparse_tensor(values, indices, [2, 3])

    model = with_nodes("k = Constant() z = Add(x, w) y = Add(z, k)")
    model.graph.sparse_initializer.append(sparse("w", [1, 5]))
    attribute = onnx.helper.make_attribute("sparse_value", sparse("k", [[0, 0], [1, 2]]))
    model.graph.node[0].attribute.append(attribute)
    assert_same(evaluate(model, X), [X["x"] + np.array([[5, 5, 0], [0, 0, 14]], "f")])


def test_equal_names_share_a_symbol_only_under_speculation():
    model = parse('m (float[n,"?"] a, float[n,"?"] b) => (float[n,?] y) { y = Add(a, b) }')
    for speculate, distinct in ((True, 3), (False, 4)):
        with specialized(load(model.SerializeToString()), None, speculate=speculate) as traced:
            assert len({size for x in traced.block.parameters for size in x.shape}) == distinct
    feed = {"a": floats(1, 3), "b": floats(4, 1)}
    assert_same(evaluate(model, feed), peer_answers(model, feed))


def test_the_trace_keeps_every_value_of_the_graph():
    model = load(
        with_nodes("t = Transpose(x) unused = Shape(t) y = Transpose(t)").SerializeToString()
    )
    with specialized(model, None, speculate=False) as traced:
        shapes = {value.name: tensor.shape for value, tensor in traced.values.items()}
    assert shapes == {"x": (2, 3), "t": (3, 2), "unused": (2,), "y": (2, 3)}


@pytest.mark.parametrize(("stride", "is_long"), [(2, False), (320, True)])
def test_a_length_is_typical_of_what_the_model_can_take(stride, is_long):
    text = f"m (float[1,1,n] x) => (y) {{ y = Conv<strides=[{stride}]>(x, w) }}"
    model = parse(text)
    model.graph.initializer.append(onnx.numpy_helper.from_array(floats(4, 1, stride), "w"))
    with specialized(load(model.SerializeToString()), None, speculate=True) as traced:
        assert dims.typical(traced.block.results[0].shape[-1]) >= 64
        assert (dims.typical(traced.block.parameters[0].shape[-1]) > 1000) == is_long
