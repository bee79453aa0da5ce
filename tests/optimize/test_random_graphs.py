"""The solver on seeded random graphs, against ONNX Runtime's answers and against brute force."""

import cProfile
import itertools

import numpy as np
import pytest
from models import assert_same, floats, peer_answers
from rewriting import build, operators, optimized, random_feed, transposed_bytes

import onnxjit


def branching_graph(seed):
    """Sizes repeat, so that a tensor can meet its own transpose."""
    rng = np.random.default_rng(seed)
    shapes = {f"x{n}": tuple(rng.choice([1, 3, 3, 4], 4).tolist()) for n in range(2)}
    inputs = ", ".join(f"float{list(shape)} {name}" for name, shape in shapes.items())
    lines, constants, unread = [], {}, set()

    def constant(value):
        constants[f"c{len(constants)}"] = value
        return f"c{len(constants) - 1}"

    def step(x, shape):
        rank, axis = len(shape), int(rng.integers(len(shape)))
        perm = rng.permutation(rank).tolist()
        other = rng.choice([name for name in shapes if shapes[name] == shape])

        def resized(*sizes):
            return (*shape[:axis], *sizes, *shape[axis + 1 :])

        options = [
            *[lambda: (f"Transpose<perm={perm}>({x})", tuple(shape[a] for a in perm))] * 5,
            lambda: (f"Tanh({x})", shape),
            *[lambda: (f"Add({x}, {other})", shape)] * 3,
            lambda: (f"Mul({x}, {constant(floats(*resized(1)[axis // 2 :]))})", shape),
            lambda: (f"Softmax<axis={axis}>({x})", shape),
            lambda: (f"CumSum({x}, {constant(axis - rank)})", shape),
            lambda: (f"Concat<axis={axis}>({x}, {other})", resized(2 * shape[axis])),
            lambda: (f"ReduceMax({x}, {constant([axis])})", resized(1)),
            lambda: (f"Gather<axis={axis}>({x}, {constant([0, -1, 0])})", resized(3)),
            lambda: (
                f"Slice({x}, {constant([0])}, {constant([1])}, {constant([axis])})",
                resized(1),
            ),
            lambda: (f"Unsqueeze({x}, {constant([axis])})", resized(1, shape[axis])),
        ]
        if rank > 2:
            options += [
                lambda: (f"ReduceSum<keepdims=0>({x}, {constant([axis])})", resized()),
                lambda: (f"Gather<axis={axis}>({x}, {constant(-1)})", resized()),
                lambda: (f"MatMul({x}, {constant(floats(shape[-1], 3))})", (*shape[:-1], 3)),
            ]
        return options[rng.integers(len(options))]()

    for number in range(rng.integers(4, 25)):
        x = rng.choice(list(shapes)[-5:])
        call, shapes[f"v{number}"] = step(x, shapes[x])
        lines.append(f"v{number} = {call}")
        unread = (unread - {x} if rng.random() < 0.9 else unread) | {f"v{number}"}
    outputs = ", ".join(f"float{list(shapes[name])} {name}" for name in sorted(unread))
    return build(f"g ({inputs}) => ({outputs}) {{ {' '.join(lines)} }}", **constants)


@pytest.mark.parametrize("first", range(0, 200, 50))
def test_answers_stay_and_no_more_bytes_move(first):
    for seed in range(first, first + 50):
        model = branching_graph(seed)
        assert transposed_bytes(optimized(model)) <= transposed_bytes(model), seed


def test_sessions_give_the_same_answers():
    for seed in range(8):
        model = branching_graph(1000 + seed)
        feed = random_feed(model)
        got = onnxjit.InferenceSession(model.SerializeToString()).run(None, feed)
        assert_same(got, peer_answers(model, feed), rtol=1e-4, atol=1e-5)


def two_layout_graph(seed):
    """A model in which every node and port is upright or flipped, and its least possible bytes."""
    rng = np.random.default_rng(seed)
    movers = int(rng.integers(2, 10))
    flipped = rng.integers(2, size=2 + movers).tolist()
    rows, lines, readers = [3, 5], [], {n: [] for n in range(2 + movers)}

    def read(value, is_flipped):
        if flipped[value] == is_flipped:
            return f"v{value}"
        lines.append(f"t{len(lines)} = Transpose(v{value})")
        return f"t{len(lines) - 1}"

    for node in range(2, 2 + movers):
        sources = rng.choice(node, 2).tolist()
        joined = ", ".join(read(value, flipped[node]) for value in sources)
        lines.append(f"j{node} = Concat<axis={flipped[node]}>({joined})")
        lines.append(f"v{node} = LeakyRelu<alpha=0.{node}1>(j{node})")
        rows.append(sum(rows[value] for value in sources))
        for value in sources:
            readers[value].append(node)
    wanted = {v: int(rng.integers(2)) for v in readers if not readers[v] or rng.random() < 0.3}
    for value, is_flipped in wanted.items():
        lines.append(f"y{value} = Identity({read(value, is_flipped)})")

    def declared(name, value, is_flipped):
        return f"float{[rows[value], 2][:: -1 if is_flipped else 1]} {name}{value}"

    def cost(choice):
        at = [*flipped[:2], *choice]
        needs = ({at[v], wanted.get(v, at[v]), *(at[n] for n in readers[v])} for v in readers)
        return sum(8 * size * (len(layouts) - 1) for size, layouts in zip(rows, needs, strict=True))

    inputs = ", ".join(declared("v", value, flipped[value]) for value in range(2))
    outputs = ", ".join(declared("y", *item) for item in wanted.items())
    model = build(f"g ({inputs}) => ({outputs}) {{ {' '.join(lines)} }}")
    return model, min(map(cost, itertools.product([0, 1], repeat=movers)))


def test_two_layouts_are_solved_exactly():
    for seed in range(80):
        model, least = two_layout_graph(seed)
        result = optimized(model, disabled_optimizers=["CommonSubexpressionElimination"])
        assert transposed_bytes(result) == least, seed


def residual_network(blocks):
    lines = ["r0 = Relu(x)"]
    for n in range(blocks):
        lines.append(f"""a{n} = Transpose<perm=[0,3,1,2]>(r{n}) b{n} = Conv(a{n}, w)
            c{n} = Transpose<perm=[0,2,3,1]>(b{n}) d{n} = Mul(c{n}, gain) e{n} = Add(d{n}, r{n})
            r{n + 1} = Tanh(e{n})""")
    text = f"g (float[n,5,6,4] x) => (float[n,5,6,4] r{blocks}) {{ {' '.join(lines)} }}"
    return build(text, w=floats(4, 4, 1, 1), gain=floats(4))


def test_work_grows_about_linearly():
    def calls(model):
        with cProfile.Profile() as profile:
            result = onnxjit.optimize(model)
        assert operators(result)["Transpose"] == 2
        return sum(function.callcount for function in profile.getstats())

    calls(residual_network(1))  # which imports the optimizer
    assert calls(residual_network(300)) < 12 * calls(residual_network(30))
