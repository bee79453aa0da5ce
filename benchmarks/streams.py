"""Time both execution modes on a model of many branches, whose steps are too small to split.

Each branch is a stack of small dense layers on one row. Turns alternate, and medians are compared.
"""

import argparse
import statistics
import timeit
from functools import partial

import numpy as np
import onnx
from onnx import helper, numpy_helper

import onnxjit
from onnxjit.runtime.threads import available_cores

WIDTH = 96
TURNS, RUNS_PER_TURN = 15, 1000


def towers(branches: int, depth: int) -> onnx.ModelProto:
    rng = np.random.default_rng(0)
    nodes, weights, tops = [], [], []
    for branch in range(branches):
        top = "x"
        for level in range(depth):
            weight, product, active = (f"{name}_{branch}_{level}" for name in "wpa")
            matrix = rng.normal(0, WIDTH**-0.5, (WIDTH, WIDTH)).astype(np.float32)
            weights.append(numpy_helper.from_array(matrix, weight))
            nodes.append(helper.make_node("MatMul", [top, weight], [product]))
            nodes.append(helper.make_node("Tanh", [product], [active]))
            top = active
        tops.append(top)
    nodes.append(helper.make_node("Concat", tops, ["y"], axis=1))
    x, y = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, width])
        for name, width in (("x", WIDTH), ("y", WIDTH * branches))
    )
    graph = helper.make_graph(nodes, "towers", [x], [y], weights)
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=available_cores())
    parser.add_argument("--branches", type=int, default=4)
    parser.add_argument("--depth", type=int, default=16)
    arguments = parser.parse_args()
    model = towers(arguments.branches, arguments.depth).SerializeToString()
    feed = {"x": np.ones((1, WIDTH), np.float32)}

    runs = {}
    for mode in onnxjit.ExecutionMode:
        options = onnxjit.SessionOptions()
        options.execution_mode, options.intra_op_num_threads = mode, arguments.threads
        runs[mode.name] = partial(onnxjit.InferenceSession(model, options).run, None, feed)
    np.testing.assert_array_equal(*(run() for run in runs.values()))

    turns = [
        [timeit.timeit(run, number=RUNS_PER_TURN) for run in runs.values()] for _ in range(TURNS)
    ]
    medians = [statistics.median(seconds) / RUNS_PER_TURN for seconds in zip(*turns, strict=True)]
    for name, seconds in zip(runs, medians, strict=True):
        print(f"{name:15} {seconds * 1e6:8.1f} µs  {medians[0] / seconds:.2f}x")


if __name__ == "__main__":
    main()
