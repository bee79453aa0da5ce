"""Decoding the block formats of GGUF. Each decoder turns [blocks, bytes] into [blocks, values]."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from onnxjit import errors
from onnxjit import tensor as T
from onnxjit.ops.arguments import dtype_of, lengths, require_attribute, require_shape
from onnxjit.ops.registry import operator
from onnxjit.tensor import Tensor

_NONLINEAR_LEVELS = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
_DOUBLED_FLOAT4 = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)


class _Blocks(NamedTuple):
    """Reads a field of every block, as int32 or float32 [blocks, count]."""

    data: Tensor

    def bytes(self, start: int, count: int) -> Tensor:
        return T.cast(T.narrow(self.data, 1, start, count), T.I32)

    def signed(self, start: int, count: int) -> Tensor:
        return (self.bytes(start, count) ^ 128) - 128

    def half(self, start: int) -> Tensor:
        return T.cast(T.bitcast(T.cast(self.word(start, 2), T.U16), T.F16), T.F32)

    def word(self, start: int, count: int) -> Tensor:
        low = self.bytes(start, 1)
        return low if count == 1 else low | (self.word(start + 1, count - 1) << 8)

    def bits(self, start: int, count: int, width: int, run: int) -> Tensor:
        """Fields of `width` bits: the lowest of each of `run` bytes, then the next, and so on."""
        rows = self.data.shape[0]
        runs = T.reshape(self.bytes(start, count), (rows, count // run, 1, run))
        fields = (runs >> T.constant(np.arange(0, 8, width)[:, None], T.I32)) & (2**width - 1)
        return T.reshape(fields, (rows, count * 8 // width))

    def trits(self, start: int, count: int, digits: int) -> Tensor:
        """The leading digits of bytes that are read as fractions in base 3."""
        powers = T.constant(3 ** np.arange(digits)[:, None], T.I32)
        shifted = (T.unsqueeze(self.bytes(start, count), 1) * powers) & 255
        return T.reshape((shifted * 3) >> 8, (self.data.shape[0], digits * count))


type Decoder = Callable[[_Blocks], Tensor]


def _scaled(scales: Tensor, codes: Tensor, offsets: Tensor | None = None) -> Tensor:
    """Each of `scales` and `offsets` serves an equal run of `codes`."""
    rows, runs = scales.shape
    steps = T.reshape(T.cast(codes, T.F32), (rows, runs, codes.shape[1] // runs))
    values = T.unsqueeze(scales, 2) * steps
    return T.reshape(values if offsets is None else values + T.unsqueeze(offsets, 2), codes.shape)


def _looked_up(levels: Sequence[float], codes: Tensor) -> Tensor:
    return T.take(T.constant(levels, T.F32), codes, 0)


def _five_bits(b: _Blocks, start: int) -> Tensor:
    return b.bits(start + 4, 16, 4, 16) | (b.bits(start, 4, 1, 1) << 4)


def _q2_k(b: _Blocks) -> Tensor:
    pairs = b.bytes(0, 16)
    scales, minima = _scaled(b.half(80), pairs & 15), _scaled(b.half(82), pairs >> 4)
    return _scaled(scales, b.bits(16, 64, 2, 32), -minima)


def _q3_k(b: _Blocks) -> Tensor:
    scales = _scaled(b.half(108), (b.bits(96, 8, 4, 8) | (b.bits(104, 4, 2, 4) << 4)) - 32)
    return _scaled(scales, (b.bits(32, 64, 2, 32) | (b.bits(0, 32, 1, 32) << 2)) - 4)


def _with_six_bit_scales(b: _Blocks, codes: Tensor) -> Tensor:
    def factors(start: int, shift: int) -> Tensor:
        first = b.bytes(start, 4)
        return T.concat([first & 63, ((b.bytes(12, 4) >> shift) & 15) | ((first >> 6) << 4)], 1)

    return _scaled(_scaled(b.half(0), factors(4, 0)), codes, -_scaled(b.half(2), factors(8, 4)))


def _q6_k(b: _Blocks) -> Tensor:
    codes = (b.bits(0, 128, 4, 64) | (b.bits(128, 64, 2, 32) << 4)) - 32
    return _scaled(_scaled(b.half(208), b.signed(192, 16)), codes)


def _iq4_xs(b: _Blocks) -> Tensor:
    scales = _scaled(b.half(0), (b.bits(4, 4, 4, 1) | (b.bits(2, 2, 2, 1) << 4)) - 32)
    return _scaled(scales, _looked_up(_NONLINEAR_LEVELS, b.bits(8, 128, 4, 16)))


def _tq1_0(b: _Blocks) -> Tensor:
    digits = T.concat([b.trits(0, 32, 5), b.trits(32, 16, 5), b.trits(48, 4, 4)], 1)
    return _scaled(b.half(52), digits - 1)


def _mxfp4(b: _Blocks) -> Tensor:
    scale = _looked_up([2.0 ** (code - 128) for code in range(256)], b.bytes(0, 1))
    return _scaled(scale, _looked_up(_DOUBLED_FLOAT4, b.bits(1, 16, 4, 16)))


def _nvfp4(b: _Blocks) -> Tensor:
    def halved_float8(code: int) -> float:
        exponent, fraction = divmod(code % 128, 8)
        value = math.ldexp(fraction + 8 * (exponent > 0), max(exponent, 1) - 11)
        return 0 if code == 127 else value

    scales = _looked_up(list(map(halved_float8, range(256))), b.bytes(0, 4))
    return _scaled(scales, _looked_up(_DOUBLED_FLOAT4, b.bits(4, 32, 4, 8)))


# The values and the bytes in a block, and its decoder.
FORMATS: dict[str, tuple[int, int, Decoder]] = {
    "gguf:q1_0": (128, 18, lambda b: _scaled(b.half(0), b.bits(2, 16, 1, 1) * 2 - 1)),
    "gguf:q2_0": (64, 18, lambda b: _scaled(b.half(0), b.bits(2, 16, 2, 1) - 1)),
    "gguf:q4_0": (32, 18, lambda b: _scaled(b.half(0), b.bits(2, 16, 4, 16) - 8)),
    "gguf:q4_1": (32, 20, lambda b: _scaled(b.half(0), b.bits(4, 16, 4, 16), b.half(2))),
    "gguf:q5_0": (32, 22, lambda b: _scaled(b.half(0), _five_bits(b, 2) - 16)),
    "gguf:q5_1": (32, 24, lambda b: _scaled(b.half(0), _five_bits(b, 4), b.half(2))),
    "gguf:q8_0": (32, 34, lambda b: _scaled(b.half(0), b.signed(2, 32))),
    "gguf:q8_1": (32, 36, lambda b: _scaled(b.half(0), b.signed(4, 32))),
    "gguf:q2_k": (256, 84, _q2_k),
    "gguf:q3_k": (256, 110, _q3_k),
    "gguf:q4_k": (256, 144, lambda b: _with_six_bit_scales(b, b.bits(16, 128, 4, 32))),
    "gguf:q5_k": (
        256,
        176,
        lambda b: _with_six_bit_scales(b, b.bits(48, 128, 4, 32) | (b.bits(16, 32, 1, 32) << 4)),
    ),
    "gguf:q6_k": (256, 210, _q6_k),
    "gguf:q8_k": (256, 292, lambda b: _scaled(T.bitcast(b.word(0, 4), T.F32), b.signed(4, 256))),
    "gguf:iq4_nl": (
        32,
        18,
        lambda b: _scaled(b.half(0), _looked_up(_NONLINEAR_LEVELS, b.bits(2, 16, 4, 16))),
    ),
    "gguf:iq4_xs": (256, 136, _iq4_xs),
    "gguf:tq1_0": (256, 54, _tq1_0),
    "gguf:tq2_0": (256, 66, lambda b: _scaled(b.half(64), b.bits(0, 64, 2, 32) - 1)),
    "gguf:mxfp4": (32, 17, _mxfp4),
    "gguf:nvfp4": (64, 36, _nvfp4),
}


@operator("DequantizePacked", since=29)
def dequantize_packed(
    x: Tensor, *, format: str, shape: Sequence[int], output_dtype: int = 1
) -> Tensor:
    unknown = f"format {format!r} is not supported; these are: {', '.join(FORMATS)}"
    T.require(int(format in FORMATS), unknown, error=errors.NotImplemented)
    values, size, decode = FORMATS[format]
    whole = bool(lengths(shape, "the shape")) and shape[-1] % values == 0
    require_attribute(whole, f"the last size of {list(shape)} must be a multiple of {values}")
    blocks = math.prod(shape) // values
    data = T.reshape(require_shape(x, [blocks * size], "the packed bytes"), (blocks, size))
    return T.cast(T.reshape(decode(_Blocks(data)), shape), dtype_of(output_dtype))
