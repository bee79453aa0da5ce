import ml_dtypes
import numpy as np
import pytest
from extensions import MS, Fixed, assert_like_ort, codes, normal, one_node
from harness import run

from onnxjit import errors


def matmul_n_bits(*, bits=4, block=32, K=72, N=10, zero=None, wrap=Fixed, extra=(), **more):
    blocks = -(-K // block)
    zero_points = {
        "packed": wrap(codes(N, -(-blocks * bits // 8))),
        "float": wrap(normal(N, blocks) + 2 ** (bits - 1)),
    }.get(zero)
    scales = wrap(normal(N, blocks, seed=1) / 2**bits)
    inputs = [normal(2, 3, K), wrap(codes(N, blocks, block * bits // 8)), scales, zero_points]
    attributes = {"K": K, "N": N, "bits": bits, "block_size": block} | more
    return one_node(MS, "MatMulNBits", [*inputs, *extra], dynamic=2 * (wrap is Fixed), **attributes)


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("zero", [None, "packed"])
@pytest.mark.parametrize(("block", "K"), [(16, 72), (128, 256)])
def test_matmul_n_bits(bits, zero, block, K):
    assert_like_ort(*matmul_n_bits(bits=bits, zero=zero, block=block, K=K))


def test_float_zero_points_and_bias():
    assert_like_ort(*matmul_n_bits(zero="float", extra=[None, Fixed(normal(10))]))


def test_weights_that_are_inputs():
    assert_like_ort(*matmul_n_bits(zero="packed", wrap=np.asarray))


@pytest.mark.parametrize("zero", [None, "float"])
def test_rows_assigned_to_blocks(zero):
    blocks = np.random.default_rng(0).permutation(np.arange(96, dtype=np.int32) // 32)
    assert_like_ort(*matmul_n_bits(K=96, zero=zero, extra=[Fixed(blocks)]))


def test_weights_of_the_wrong_size_are_refused():
    with pytest.raises(errors.Fail, match=r"MatMulNBits.*cannot reshape"):
        run(*matmul_n_bits(block_size=64))


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("has_zero", [False, True])
def test_gather_packed_rows(bits, has_zero):
    zero = Fixed(codes(7, -(-3 * bits // 8))) if has_zero else None
    inputs = [Fixed(codes(7, 48 * bits // 8)), [[0, 6, -2], [7, -8, 3]], Fixed(normal(7, 3)), zero]
    assert_like_ort(*one_node(MS, "GatherBlockQuantized", inputs, bits=bits, block_size=16))


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4])
@pytest.mark.parametrize(("gather_axis", "quantize_axis"), [(0, 1), (1, 1), (2, 1)])
def test_gather_four_bit_integers(dtype, gather_axis, quantize_axis):
    data, zero = (Fixed((codes(3, n, 4) % 8).astype(dtype)) for n in (40, 3))
    inputs = [data, np.array([2, 0, -1], np.int32), Fixed(normal(3, 3, 4)), zero]
    axes = {"gather_axis": gather_axis, "quantize_axis": quantize_axis}
    assert_like_ort(*one_node(MS, "GatherBlockQuantized", inputs, block_size=16, **axes))
