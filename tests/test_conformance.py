"""Every node test of the ONNX standard, through `onnxjit.backend`."""

import node_cases

import onnxjit


def pytest_generate_tests(metafunc):
    metafunc.parametrize("case", node_cases.parameters(metafunc.config))


def test_node(case):
    node_cases.check(case, onnxjit.backend.prepare)
