"""The node tests of the ONNX standard: all of them on a real GPU, and a sample in simulation."""

import node_cases
import pytest

import onnxjit

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

SAMPLED = 9
KNOWN_FAILURES = node_cases.KNOWN_FAILURES | {
    "It allows one step of float16. With each product's operands in that type, it takes two.": [
        "test_attention_4d_causal_fp16_expanded",
    ],
}


def pytest_generate_tests(metafunc):
    cases = node_cases.parameters(metafunc.config, KNOWN_FAILURES)
    is_real = "real_gpu" in metafunc.fixturenames
    metafunc.parametrize("case", cases if is_real else cases[::SAMPLED])


def prepare(model):
    return onnxjit.backend.prepare(model, "CUDA")


def test_node(real_gpu, case):
    node_cases.check(case, prepare)


def test_node_in_simulation(simulation, case):
    node_cases.check(case, prepare)
