"""Graphs of one operator, in ONNX's text format. They name their inputs and constants from here."""

import numpy as np

INPUTS = {
    "a": "float[n,m]", "b": "float[n,m]", "row": "float[m]", "square": "float[m,m]",
    "wide": "double[n,m]", "half": "float16[n,m]", "table": "float[m,64]",
    "i": "int64[n,m]", "j": "int32[n,m]", "picks": "int64[n]", "pairs": "int64[m,2]",
    "mask": "bool[n,m]", "flags": "bool[m]", "bytes": "uint8[n,m]", "codes": "uint8[n,64]",
    "image": "float[1,16,h,w]", "rgb": "float[1,h,w,3]", "pixels": "uint8[1,16,h,w]",
    "grid": "float[1,h,w,2]", "volume": "float[1,16,4,h,8]", "signal": "float[1,16,m]",
    "steps": "float[h,2,64]", "waves": "float[n,256,1]", "heads": "float[4,h,w]",
    "boxes": "float[1,m,4]", "scores": "float[1,3,m]", "features": "float[n,64]",
}  # fmt: skip


def _weights(*shape: int) -> np.ndarray:
    return np.random.default_rng(shape).normal(0, 0.1, shape).astype(np.float32)


CONSTANTS = {
    "k3": _weights(16, 16, 3, 3), "k1": _weights(32, 16, 1, 1), "kd": _weights(16, 1, 3, 3),
    "kg": _weights(16, 4, 3, 3), "k1d": _weights(16, 16, 5), "k3d": _weights(16, 16, 3, 3, 3),
    "dense": _weights(64, 64), "c": _weights(16) + 1, "slope": _weights(16, 1, 1),
    "w1": _weights(1, 64, 64), "w3": _weights(1, 192, 64), "w4": _weights(1, 256, 64),
    "dense8": (_weights(64, 64) * 200).astype(np.int8),
    "k8": (_weights(16, 16, 3, 3) * 200).astype(np.int8),
    "twice": np.float32([1, 1, 2, 2]), "shrink": np.float32([1, 1, 0.6, 0.6]),
    "margins": np.int64([0, 0, 2, 2, 0, 0, 2, 2]), "rois": np.float32([[0, 0, 7, 7]] * 20),
    "owners": np.zeros(20, np.int64), "unit": np.float32(0.01), "exponent": np.float32(1.7),
    "zero8": np.uint8(3), "zero": np.int64([0]), "one": np.int64([1]), "two": np.int64([2]),
    "ten": np.int64([10]), "last": np.int64([-1]), "far": np.int64([10**9]),
    "back": np.int64([-(10**9)]), "repeats": np.int64([2, 3]), "first": np.int64(0),
    "second": np.int64(1), "depth": np.int64(10), "levels": np.float32([0, 1]),
    "seven": np.int64(7),
}  # fmt: skip

_UNARY = """Abs Neg Relu Sqrt Reciprocal Exp Log Erf Tanh Sigmoid Sin Cos Tan Asin Acos Atan Sinh
    Cosh Asinh Atanh Floor Round Sign IsNaN Elu Selu Softplus Softsign HardSwish Mish Gelu
    LeakyRelu Softmax LogSoftmax Hardmax Transpose Identity Trilu NonZero"""
_BINARY = "Add Mul Div Pow Max Less Equal Mod<fmod=1>"
_REDUCTIONS = "Sum Mean Max Prod L2 LogSumExp"
_AXES = "", ", zero", ", one"
_RESIZES = [(mode, to) for mode in ("nearest", "linear", "cubic") for to in ("twice", "shrink")]

CASES = [
    *(f"y = {name}(a)" for name in _UNARY.split()),
    *(f"y = {name}(a, b)" for name in _BINARY.split()),
    *(f"y = Reduce{name}(a{axes})" for name in _REDUCTIONS.split() for axes in _AXES),
    *(f"y = {name}<axis={axis}>(a)" for name in ("ArgMax", "ArgMin") for axis in (0, 1)),
    *(f"y = {name}(wide)" for name in ("Exp", "Tanh", "Softmax", "Sqrt")),
    *(f"y = Cast<to={code}>(a)" for code in (2, 7, 9, 10, 11)),
    *(f'y = Pad<mode="{mode}">(image, margins)' for mode in ("constant", "reflect", "edge")),
    *(f'y = Resize<mode="{mode}">(image, , {scales})' for mode, scales in _RESIZES),
    "y = Add(a, row)", "y = Pow(a, exponent)", "y = Add(i, i)", "y = Div(i, seven)",
    "y = Mod(i, seven)", "y = Mul(j, j)", "y = And(mask, mask)", "y = Add(half, half)",
    "y = Cast<to=1>(half)", "y = Cast<to=1>(i)", "y = Cast<to=1>(bytes)", "y = Where(mask, a, b)",
    "y = Softmax<axis=0>(a)", "y = Softmax<axis=1>(image)", "y = PRelu(image, slope)",
    "y = CumSum(a, first)", "y = CumSum(a, second)", "y, z = TopK(a, ten)",
    "y, z = TopK<axis=0>(a, two)", "y = Unique(i)", "y = Compress<axis=1>(a, flags)",
    "y = Concat<axis=0>(a, b)", "y = Concat<axis=1>(a, b)",
    "y, z = Split<axis=1, num_outputs=2>(a)", "y = Slice(a, one, far, one, two)",
    "y = Slice(a, last, back, one, last)", "y = Tile(a, repeats)",
    "y = Transpose<perm=[0,3,1,2]>(rgb)", "y = Transpose<perm=[0,2,3,1]>(image)",
    "y = Transpose(bytes)", "y = DepthToSpace<blocksize=2>(image)",
    "y = SpaceToDepth<blocksize=2>(image)", "y = Gather(table, picks)",
    "y = Gather<axis=1>(a, picks)", "y = Gather(row, i)", "y = GatherElements<axis=1>(a, i)",
    "y = GatherND(a, pairs)", "y = ScatterElements<axis=1>(a, i, b)",
    "y = ScatterND(a, pairs, row)", "y = OneHot(picks, depth, levels)", "y = EyeLike(a)",
    "y = LayerNormalization(a, row, row)", "y = LpNormalization(a)",
    "y = BatchNormalization(image, c, c, c, c)", "y = InstanceNormalization(image, c, c)",
    "y = GroupNormalization<num_groups=4>(image, c, c)", "y = LRN<size=5>(image)",
    "y = MeanVarianceNormalization(image)",
    "y = MatMul(a, square)", "y = MatMul(a, row)", "y = MatMul(row, square)",
    "y = MatMul(features, dense)", "y = Gemm<transB=1>(a, b)", "y = Gemm<transA=1>(a, b)",
    "y = Gemm<transB=1>(wide, wide)", 'y = Einsum<equation="bij,bkj->bik">(heads, heads)',
    "y = MatMulInteger(codes, dense8)", "y = ConvInteger(pixels, k8)",
    "y = Conv<pads=[1,1,1,1]>(image, k3)", "y = Conv<strides=[2,2]>(image, k3)",
    "y = Conv(image, k1)", "y = Conv<group=16>(image, kd)", "y = Conv<group=4>(image, kg)",
    "y = Conv(signal, k1d)", "y = Conv(volume, k3d)", "y = ConvTranspose<strides=[2,2]>(image, k3)",
    "y = MaxPool<kernel_shape=[2,2], strides=[2,2]>(image)",
    "y = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1]>(image)",
    "y, z = MaxPool<kernel_shape=[2,2], strides=[2,2]>(image)",
    "y = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1], strides=[2,2]>(image)",
    "y = GlobalAveragePool(image)", "y = GlobalMaxPool(image)", "y = GridSample(image, grid)",
    "y = RoiAlign<output_height=7, output_width=7, sampling_ratio=2>(image, rois, owners)",
    "y = NonMaxSuppression(boxes, scores, ten, unit)", "y = DFT(waves)",
    "y = RNN<hidden_size=64>(steps, w1, w1)", "y = GRU<hidden_size=64>(steps, w3, w3)",
    "y = LSTM<hidden_size=64>(steps, w4, w4)",
    "y = QuantizeLinear(a, unit, zero8)", "y = DequantizeLinear(bytes, unit, zero8)",
    "y, s, z = DynamicQuantizeLinear(a)", "y = ai.onnx.ml.Normalizer(a)",
    "y = ai.onnx.ml.Binarizer<threshold=0.5>(a)", "y = ai.onnx.ml.ArrayFeatureExtractor(a, picks)",
    "y = ai.onnx.ml.OneHotEncoder<cats_int64s=[0,1,2,3,5,8]>(picks)",
    "y = ai.onnx.ml.LabelEncoder<keys_int64s=[0,1,2,3,5], values_int64s=[4,3,2,1,0]>(i)",
]  # fmt: skip
