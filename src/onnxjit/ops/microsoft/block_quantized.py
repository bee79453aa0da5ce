"""Weights of a few bits each, packed in bytes, with a scale and a zero point per block."""

import numpy as np

from onnxjit import dims, errors
from onnxjit import tensor as T
from onnxjit.dims import Size
from onnxjit.ops.arguments import in_float32, require_attribute
from onnxjit.ops.registry import MICROSOFT, operator
from onnxjit.tensor import Tensor

INT8_LEVEL = 4
"""An `accuracy_level` is the least that is allowed. At any other, products are exact."""


_FP4 = np.array([0, 1 / 16, 8, 12, 4, 6, 2, 3]) / 12
_NF4 = (
    -1, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036, 0,
    0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1,
)  # fmt: skip
_CODEBOOKS = {0: (*_FP4, *-_FP4), 1: _NF4}
"""What each code of bitsandbytes stands for, by `quant_type`."""


@operator("MatMulNBits", domain=MICROSOFT)
@in_float32
def matmul_n_bits(
    x: Tensor,
    packed: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    block_of_row: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Tensor:
    message = "weights prepacked for a GPU are not supported"
    T.require(int(not weight_prepacked), message, error=errors.NotImplemented)
    _require_sizes(K, N, block_size)
    if packed.size == 0:  # a projection that is left out
        product = T.full((*x.shape[:-1], N), 0, x.dtype)
        return product if bias is None else product + bias
    weights = dequantize_rows(packed, scales, zero_points, (N,), K, bits, block_size, block_of_row)
    product = T.matmul(x, T.permute(weights, (1, 0)), may_round=accuracy_level == INT8_LEVEL)
    return product if bias is None else product + bias


@operator("MatMulBnb4", domain=MICROSOFT)
@in_float32
def matmul_with_codebook(
    x: Tensor,
    packed: Tensor,
    scales: Tensor,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    transB: int = 1,
    training_mode: int = 0,
) -> Tensor:
    """Blocks run on from one row of weights into the next. A byte's high half comes first."""
    _require_sizes(K, N, block_size)
    require_attribute(quant_type in _CODEBOOKS, "quant_type must be 0 (FP4) or 1 (NF4)")
    halves = unpack_codes(T.reshape(packed, (dims.ceildiv(N * K, 2), 1)), 4, 2)
    scales = T.reshape(scales, [dims.ceildiv(N * K, block_size)])
    codes = T.remap(halves, [N * K], lambda i: (i[0] // 2, 1 - i[0] % 2))
    values = T.take(T.constant(_CODEBOOKS[quant_type], scales.dtype), T.cast(codes, T.I32), 0)
    weights = T.reshape(values * T.remap(scales, [N * K], lambda i: [i[0] // block_size]), (N, K))
    return T.matmul(x, T.permute(weights, (1, 0)) if transB else weights)


@operator("GatherBlockQuantized", domain=MICROSOFT)
def gather_block_quantized(
    codes: Tensor,
    indices: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Tensor:
    """An index that is out of range gives zeros."""
    gather_axis = T.normal_axis(gather_axis, codes.rank)
    quantize_axis = T.normal_axis(quantize_axis, codes.rank)
    T.require(int(block_size >= 0), "block_size cannot be negative")
    T.require(int(scales.rank == codes.rank), "the data and the scales must have one rank")
    is_packed, length = codes.dtype == T.U8, codes.shape[gather_axis]
    message = "packed data can be gathered only along its first axis"
    T.require(int(not is_packed or bits == 8 or gather_axis == 0 < codes.rank - 1), message)
    indices = T.cast(indices, T.I64)
    inside = (indices >= -length) & (indices < length)
    indices = T.where(inside, indices, 0)
    shape = list(codes.shape)
    if is_packed:
        _require_bits(bits)
        shape[-1] *= 8 // bits

    def spread(per_block: Tensor) -> Tensor:
        """One value for each code."""
        size = block_size or dims.maximum(shape[quantize_axis], 1)
        blocks = [dims.ceildiv(n, size) if a == quantize_axis else n for a, n in enumerate(shape)]
        return T.remap(
            T.expand(per_block, blocks),
            shape,
            lambda index: [i // size if a == quantize_axis else i for a, i in enumerate(index)],
        )

    # Rows are picked before they are unpacked, so the table stays small in memory.
    picked = T.take(codes, indices, gather_axis)
    if is_packed:
        picked = unpack_codes(picked, bits, shape[-1]) if bits < 8 else picked
    if zero_points is not None:
        zero_points = (
            unpack_codes(zero_points, bits, scales.shape[-1]) if is_packed else zero_points
        )
        zero_points = T.take(spread(zero_points), indices, gather_axis)
    else:
        zero_points = T.constant(1 << (bits - 1) if is_packed else 0, codes.dtype)
    values = _dequantize(picked, T.take(spread(scales), indices, gather_axis), zero_points)
    trailing = [1] * (codes.rank - 1 - gather_axis)
    return T.where(T.reshape(inside, (*inside.shape, *trailing)), values, 0)


def dequantize_rows(
    packed: Tensor,
    scales: Tensor,
    zero_points: Tensor | None,
    outer: dims.Shape,
    depth: int,
    bits: int,
    block_size: int,
    block_of_code: Tensor | None = None,
) -> Tensor:
    """[*outer, depth], from rows of whole blocks. Zero points that are bytes are packed too."""
    _require_sizes(depth, 0, block_size)
    blocks = dims.ceildiv(depth, block_size)
    rows = T.reshape(packed, (*outer, blocks, dims.ceildiv(block_size * bits, 8)))
    codes = unpack_codes(rows, bits, block_size)
    scales = T.reshape(scales, (*outer, blocks, 1))
    if zero_points is None:
        zero_points = T.constant(1 << (bits - 1), T.U8)
    elif zero_points.dtype == T.U8:
        rows = T.reshape(zero_points, (*outer, dims.ceildiv(blocks * bits, 8)))
        zero_points = T.unsqueeze(unpack_codes(rows, bits, blocks), -1)
    else:
        zero_points = T.reshape(zero_points, (*outer, blocks, 1))
    if block_of_code is not None:
        codes = T.unsqueeze(_join_blocks(codes, depth), -1)
        T.require(dims.at_most(depth, block_of_code.size), f"g_idx must have {depth} elements")
        block_of_code = T.narrow(T.reshape(block_of_code, [block_of_code.size]), 0, 0, depth)
        scales = T.take(scales, block_of_code, -2)
        zero_points = T.take(zero_points, block_of_code, -2) if zero_points.rank else zero_points
    return _join_blocks(_dequantize(codes, scales, zero_points), depth)


def _dequantize(codes: Tensor, scales: Tensor, zero_points: Tensor) -> Tensor:
    if T.is_float(zero_points.dtype):
        return (T.cast(codes, scales.dtype) - T.cast(zero_points, scales.dtype)) * scales
    return T.cast(T.center(codes, zero_points), scales.dtype) * scales


def unpack_codes(packed: Tensor, bits: int, count: Size) -> Tensor:
    """The first `count` codes in the bytes along the last axis, low bits first."""
    _require_bits(bits)
    T.require(int(packed.dtype == T.U8), f"packed codes must be uint8, not {packed.dtype}")
    shape = (*packed.shape[:-1], packed.shape[-1] * (8 // bits))
    T.require(dims.at_most(count, shape[-1]), packed.shape, " bytes hold too few codes")
    shifts, mask = np.arange(0, 8, bits, dtype=np.uint8), (1 << bits) - 1
    # Weights grow too much for this to fold, so they are unpacked only while they are repacked.
    codes = packed if bits == 8 else (T.unsqueeze(packed, -1) >> T.constant(shifts)) & mask
    return T.narrow(T.reshape(codes, shape), -1, 0, count)


def _join_blocks(blocks: Tensor, length: int) -> Tensor:
    """[..., blocks, block size] as [..., `length`]: the last block may be partly unused."""
    rows = T.reshape(blocks, (*blocks.shape[:-2], blocks.shape[-2] * blocks.shape[-1]))
    return T.narrow(rows, -1, 0, length)


def _require_sizes(K: int, N: int, block_size: int) -> None:
    T.require(int(min(K, N) >= 0 and block_size > 0), "K, N and block_size must be positive")


def _require_bits(bits: int) -> None:
    T.require(int(bits in (2, 4, 8)), f"bits must be 2, 4 or 8, not {bits}")
