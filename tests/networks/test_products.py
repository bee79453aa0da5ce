import numpy as np
import pytest
from extensions import Fixed, assert_like_ort, codes, normal, one_node
from harness import run
from onnx.reference import ReferenceEvaluator

from onnxjit import errors
from onnxjit.ops.packed import FORMATS


def node(op, *inputs, version=21, dynamic=5, **attributes):
    return one_node("", op, inputs, version=version, dynamic=dynamic, **attributes)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd,bhkd->bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("ij,kl,jk->li", [(2, 3), (4, 5), (3, 4)]),
        ("iij,jkk->k", [(3, 3, 2), (2, 4, 4)]),
        ("...ij,...jk", [(2, 1, 3, 4), (5, 4, 2)]),
        ("a...B, B", [(2, 3, 4), (4,)]),
        ("i,j,->ji", [(2,), (3,), ()]),
        ("ij,jk->ik", [(2, 0), (0, 3)]),
    ],
)
def test_einsum(equation, shapes):
    inputs = [normal(*shape) for shape in shapes]
    [y] = run(*node("Einsum", *inputs, equation=equation))
    np.testing.assert_allclose(y, np.einsum(equation, *inputs), atol=1e-5, strict=True)


@pytest.mark.parametrize("equation", ["ij->k", "ij->ii", "ijk", "i,j", "i.j"])
def test_bad_equations_are_refused(equation):
    with pytest.raises(errors.InvalidGraph, match="Einsum node"):
        run(*node("Einsum", normal(2, 3), equation=equation))


@pytest.mark.parametrize(("a", "b"), [((0, 2), (2,)), ((3, 0), (0, 2)), ((2, 1, 3, 4), (5, 4, 2))])
def test_matmul_at_awkward_sizes(a, b):
    a, b = normal(*a), normal(*b)
    np.testing.assert_allclose(run(*node("MatMul", a, b))[0], a @ b, atol=1e-5, strict=True)


def test_gemm_of_integers():
    a, b, c = (codes(*shape).astype(np.int64) for shape in [(4, 3), (4, 5), (5,)])
    [y] = run(*node("Gemm", a, b, c, transA=1, alpha=0.5, beta=-2.0))
    np.testing.assert_array_equal(y, (0.5 * a.T @ b - 2 * c).astype(np.int64), strict=True)


def test_zero_points_for_each_row_and_column():
    a, b = codes(3, 7), codes(7, 5, dtype=np.int8)
    rows, columns = codes(3), codes(5, dtype=np.int8)
    [y] = run(*node("MatMulInteger", a, Fixed(b), rows, Fixed(columns), dynamic=1))
    np.testing.assert_array_equal(y, (a.astype(int) - rows[:, None]) @ (b.astype(int) - columns))


@pytest.mark.parametrize(("length", "dynamic"), [(12, 1), (10, 1), (10, 3)])
def test_blocks_whole_and_partial(length, dynamic):
    scale, zero_point = abs(normal(2, 3, 5)) / 50, codes(2, 3, 5)
    blocks = {"axis": 1, "block_size": 4, "dynamic": dynamic}
    assert_like_ort(*node("QuantizeLinear", normal(2, length, 5), scale, zero_point, **blocks))
    assert_like_ort(*node("DequantizeLinear", codes(2, length, 5), scale, zero_point, **blocks))


def test_quantizing_saturates_infinities():
    x = np.float32([-np.inf, np.inf, 1e30, 0.5, 1.5])
    [y] = run(*node("QuantizeLinear", x, Fixed(1, np.float32), Fixed(1, np.int8)))
    assert y.tolist() == [-128, 127, 127, 1, 3]


@pytest.mark.parametrize("x", [normal(3, 50), np.zeros((2, 2), np.float32)])
def test_dynamic_quantization(x):
    assert_like_ort(*node("DynamicQuantizeLinear", x, outputs=3))


@pytest.mark.parametrize("name", FORMATS)
def test_packed_formats(name):
    values, size, _ = FORMATS[name]
    model, feed = node(
        "DequantizePacked",
        codes(6 * size),
        version=29,
        dynamic=0,
        format=name,
        shape=[3, 2 * values],
    )
    with np.errstate(all="ignore"):
        [expected] = ReferenceEvaluator(model).run(None, feed)
    np.testing.assert_allclose(run(model, feed)[0], expected, rtol=1e-6, strict=True)
