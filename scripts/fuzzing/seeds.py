"""The right models, each with a feed, from which the cases are made."""

import collections
import functools

import numpy as np
import onnx
from models import floats, parse
from node_cases import generate_cases
from random_graphs import RandomGraph

import onnxjit

_SIZES = {"n": 2, "h": 12, "w": 13, "t": 9}


def _bytes(*shape, dtype=np.int8):
    return (floats(*shape) * 40).astype(int).astype(dtype)


def _integers(*values):
    return np.array(values, np.int64)


_SCALES = {"s": np.float32(0.1), "zu": np.uint8(3), "zi": np.int8(0)}
_FOREST = """nodes_treeids=[0,0,0,0,0,1,1,1], nodes_nodeids=[0,1,2,3,4,0,1,2],
    nodes_featureids=[0,1,0,0,0,2,0,0], nodes_values=[0.0,0.5,0.0,0.0,0.0,-1.0,0.0,0.0],
    nodes_modes=["BRANCH_LEQ","BRANCH_LEQ","LEAF","LEAF","LEAF","BRANCH_LEQ","LEAF","LEAF"],
    nodes_truenodeids=[1,3,0,0,0,1,0,0], nodes_falsenodeids=[2,4,0,0,0,2,0,0],
    {0}_treeids=[0,0,0,1,1], {0}_nodeids=[2,3,4,1,2], {0}_ids=[0,1,2,1,0],
    {0}_weights=[0.1,0.2,0.3,0.4,0.5]"""

# Each is a graph and its weights. They are large enough for the specialized kernels.
NETWORKS = {
    "convolutions": (
        """g (float[n,16,h,w] x) => (y) {
        a = Conv<pads=[1,1,1,1], strides=[1,1], dilations=[1,1]>(x, k, bias)  b = Relu(a)
        c = Conv<group=32, pads=[1,1,1,1], strides=[1,1]>(b, each)  d = Add(b, c)
        e = MaxPool<kernel_shape=[2,2], strides=[2,2]>(d)
        y = ConvTranspose<strides=[2,2], pads=[0,0,0,0]>(e, k) }""",
        {"k": floats(32, 16, 3, 3), "bias": floats(32), "each": floats(32, 1, 3, 3)},
    ),
    "pyramid": (
        """g (float[n,8,h,w] x) => (y) {
        p = Pad(x, pads)  a = Conv<strides=[2,2], group=2>(p, k)
        b = BatchNormalization(a, v, v, v, v)  c = Resize<mode="linear">(b, , scales)
        d = Concat<axis=1>(c, c)  y = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(d) }""",
        {
            "pads": _integers(0, 0, 1, 1, 0, 0, 1, 1),
            "k": floats(8, 4, 3, 3),
            "v": abs(floats(8)),
            "scales": np.float32([1, 1, 2, 2]),
        },
    ),
    "enlarged": (
        """g (float[n,32,h,w] x) => (y) {
        a = Resize<mode="linear">(x, , scales)  b = Resize(x, , scales)  c = Relu(b)
        d = Concat<axis=1>(a, c)  y = Conv<strides=[1,1]>(d, k, bias) }""",
        {"scales": np.float32([1, 1, 2, 2]), "k": floats(8, 64, 1, 1), "bias": floats(8)},
    ),
    "old layers": (
        """g (float[n,3,h,w] x) => (y) {
        a = ImageScaler<scale=0.5, bias=[1.0,2.0,3.0]>(x)  b = Crop<border=[1,0,2,0]>(a)
        c = Crop<border=[1,1,0,0], scale=[4,4]>(b)  y = com.microsoft.Inverse(c) }""",
        {},
    ),
    "relative bias": (
        """g (float[n,2,t,8] x, float[t,t,2] bias) => (y) {
        u = Transpose<perm=[0,1,3,2]>(x)  s = MatMul(x, u)  b = Transpose<perm=[2,0,1]>(bias)
        a = Add(s, b)  p = Softmax<axis=-1>(a)  y = MatMul(p, x) }""",
        {},
    ),
    "rectified": (
        """g (float[n,64,h,w] x) => (y) {
        a = Relu(x)  b = Conv<strides=[2,2], pads=[1,1,1,1]>(a, k)  c = Relu(b)
        d = Transpose<perm=[0,2,3,1]>(c)  y = MatMul(d, wide) }""",
        {"k": floats(48, 64, 3, 3), "wide": floats(48, 1400).astype("f2").astype("f4")},
    ),
    "long attention": (
        """g (float[t,8] x, float[400,8] memory) => (y) {
        k = MatMul(memory, a)  v = MatMul(memory, b)  q = MatMul(x, a)  u = Transpose(k)
        r = Reshape(v, shape)  s = MatMul(q, u)  p = Softmax(s)  y = MatMul(p, r) }""",
        {"a": floats(8, 16), "b": floats(8, 32), "shape": _integers(-1, 32)},
    ),
    "attention": (
        """g (int64[n,t] ids, float[n,1,1,t] mask) => (y) {
        x = Gather(table, ids)  l = LayerNormalization<axis=-1>(x, v, v)  p = MatMul(l, k)
        r = Reshape(p, heads)  q = Transpose<perm=[0,2,1,3]>(r)  u = Transpose<perm=[0,2,3,1]>(r)
        a = MatMul(q, u)  b = Add(a, mask)  c = Softmax<axis=-1>(b)  y = MatMul(c, q) }""",
        {
            "table": floats(9, 32),
            "v": floats(32),
            "k": floats(32, 32),
            "heads": _integers(0, 0, 2, 16),
        },
    ),
    "decoder": (
        """g (float[1,1,32] x, float[1,1,t,16] past, int32[1] last, int32 total) => (y, k, v) {
        q = com.microsoft.MatMulNBits<K=32, N=32, bits=4, block_size=16,
            accuracy_level=4>(x, packed, scales)
        p = com.microsoft.MatMulNBits<K=32, N=16, bits=8, block_size=32>(x, wide, few)
        a, k, v = com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=1,
            local_window_size=-1, do_rotary=1>(q, p, p, past, past, last, total, turns, turns)
        y = com.microsoft.SkipSimplifiedLayerNormalization<epsilon=0.001>(a, x, gain) }""",
        {
            "packed": _bytes(32, 2, 8, dtype=np.uint8),
            "scales": floats(64),
            "wide": _bytes(16, 1, 32, dtype=np.uint8),
            "few": floats(16),
            "turns": floats(40, 8),
            "gain": floats(32),
        },
    ),
    "hybrid decoder": (
        """g (float[n,t,48] x, float[n,48,3] recent, float[n,2,24,24] past) => (y, last, state) {
        a = Transpose<perm=[0,2,1]>(x)
        b, last = com.microsoft.CausalConvWithState<activation="silu">(a, taps, , recent)
        c = Transpose<perm=[0,2,1]>(b)  r = MatMul(x, rates)
        decay, beta = com.microsoft.LinearAttentionGate(r, two, two, r)
        d, state = com.microsoft.LinearAttention<q_num_heads=2, kv_num_heads=2>(
            c, x, c, past, decay, beta)
        y = com.microsoft.GatedRMSNorm(d, gain, x) }""",
        {"taps": floats(48, 1, 4), "rates": floats(48, 2), "two": floats(2), "gain": floats(24)},
    ),
    "experts": (
        """g (float[t,32] x, int64[t] choices) => (y) {
        s = MatMul(x, router)
        a = com.microsoft.QMoE<k=2, activation_type="swiglu", swiglu_fusion=1, block_size=16,
            accuracy_level=4>(x, s, up, up_scales, , down, down_scales)
        b = com.microsoft.MoE<k=3, normalize_routing_weights=1>(a, s, table, , table)
        c = Unsqueeze(b, one)  d = Gather(table, choices)  y = MatMul(c, d) }""",
        {
            "router": floats(32, 6),
            "up": _bytes(6, 32, 16, dtype=np.uint8),
            "up_scales": floats(6, 32, 2),
            "down": _bytes(6, 32, 8, dtype=np.uint8),
            "down_scales": floats(6, 32, 1),
            "table": floats(6, 32, 32),
            "one": _integers(1),
        },
    ),
    "windowed cache": (
        """g (float[1,t,64] x, float[1,1,40,16] past, int32[1] last, int32 total) => (y, k, v) {
        y, k, v = com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=1,
            local_window_size=4, sliding_window_cache=1>(x, , , past, past, last, total, , , , ,
            sinks) }""",
        {"sinks": floats(2)},
    ),
    "written slice": (
        """g (float[4,h] x) => (y) {
        u = Slice(x, one, three)  v = Neg(u)  y = ScatterND(x, rows, v) }""",
        {"one": _integers(1), "three": _integers(3), "rows": _integers([2], [3])},
    ),
    "crops": (
        """g (float[6,3,h,w] x, float[n,4] boxes, int32[n] images) => (y) {
        a = com.microsoft.CropAndResize(x, boxes, images, size)
        y = com.microsoft.UnfoldTensor<dim=2, size=3, step=2>(a) }""",
        {"size": np.int32([5, 4])},
    ),
    "wide products": (
        """g (float[n,4,w,208] x) => (y) {
        s = Mul(x, gain)  a = MatMul(s, k)  b = Add(a, bias)  y = Gelu(b) }""",
        {"gain": 1 + np.eye(208, dtype="f")[4] * 300, "k": floats(208, 384), "bias": floats(384)},
    ),
    "inverted residual": (
        """g (float[n,8,48,w] x) => (y) {
        a = Conv<strides=[1,1]>(x, k)  b = Relu(a)
        y = Conv<group=512, pads=[1,1,1,1], strides=[2,1], dilations=[1,1]>(b, each) }""",
        {"k": floats(512, 8, 1, 1), "each": floats(512, 1, 3, 3)},
    ),
    "long filter": (
        """g (float[n,64,t] x) => (y) { y = Conv<pads=[10,10], dilations=[2]>(x, k) }""",
        {"k": floats(64, 64, 11)},
    ),
    "cache": (
        """g (float[n,2,1,16] x, float[n,2,t,16] keys, float[n,2,t,16] values) => (y, k, v) {
        k = Concat<axis=2>(keys, x)  v = Concat<axis=2>(values, x)  u = Transpose<perm=[0,1,3,2]>(k)
        a = MatMul(x, u)  b = Softmax<axis=-1>(a)  y = MatMul(b, v) }""",
        {},
    ),
    "integer filters": (
        """g (uint8[n,64,h,w] x) => (y) { y = ConvInteger<pads=[1,1,1,1]>(x, k, zu, zi) }""",
        {"k": _bytes(48, 64, 3, 3), "zu": np.uint8(3), "zi": np.int8(0)},
    ),
    "fused attention": (
        """g (float[n,t,16] x, int32[n] lengths) => (y) {
        a = com.microsoft.Attention<num_heads=2, unidirectional=0>(x, k, bias, lengths)
        y = com.microsoft.MultiHeadAttention<num_heads=4>(a, x, x, bias) }""",
        {"k": floats(16, 48), "bias": floats(48)},
    ),
    "quantized convolutions": (
        """g (float[n,16,h,w] x) => (y) {
        q = QuantizeLinear(x, s, zu)
        a = QLinearConv<pads=[1,1,1,1], strides=[1,1]>(q, s, zu, k, s, zi, s, zu)
        b = com.microsoft.QLinearAdd(a, s, zu, q, s, zu, s, zu)  c = DequantizeLinear(b, s, zu)
        f = DequantizeLinear(each, s, zi)  d = Conv<group=16, pads=[1,1,1,1]>(c, f)
        y = QuantizeLinear(d, s, zu) }""",
        {"k": _bytes(16, 16, 3, 3), "each": _bytes(16, 1, 3, 3), **_SCALES},
    ),
    "quantized activations": (
        """g (float[n,16,h,w] x) => (y) {
        q = QuantizeLinear(x, s, zi)  a = DequantizeLinear(q, s, zi)  b = Sigmoid(a)  c = Mul(a, b)
        d = Concat<axis=1>(a, c)  e = Pad(d, sides)  y = QuantizeLinear(e, s, zu) }""",
        {"sides": _integers(0, 0, 1, 0, 0, 0, 0, 2), **_SCALES},
    ),
    "codebook": (
        """g (float[n,h,w,24] x) => (y) {
        y = com.microsoft.MatMulBnb4<K=24, N=16, block_size=32, quant_type=1>(x, packed, scales)
        }""",
        {"packed": _bytes(192, dtype=np.uint8), "scales": floats(12)},
    ),
    "quantized products": (
        """g (float[n,t,40] x) => (y) {
        q, scale, zero = DynamicQuantizeLinear(x)  a = MatMulInteger(q, k, zero, zi)
        b = Cast<to=1>(a)  y = Mul(b, scale) }""",
        {"k": _bytes(40, 24), "zi": np.int8(0)},
    ),
    "recurrent": (
        """g (float[t,n,8] x, int32[n] lengths) => (y, last) {
        a = LSTM<hidden_size=8, direction="forward">(x, k, k, , lengths)  b = Squeeze(a, one)
        y, last = GRU<hidden_size=8, linear_before_reset=1>(b, r, r) }""",
        {"k": floats(1, 32, 8), "r": floats(1, 24, 8), "one": _integers(1)},
    ),
    "quantized recurrent": (
        """g (float[t,n,8] x) => (y, last) {
        y, last = com.microsoft.DynamicQuantizeLSTM<hidden_size=8, direction="bidirectional">
            (x, k, k, , , , , , scales, zeros, scales, zeros) }""",
        {"k": _bytes(2, 8, 32), "scales": np.float32([0.1, 0.2]), "zeros": np.int8([0, 0])},
    ),
    "digits": (
        """g (float[n,1,18,18] x) => (y) {
        a = Conv(x, k)  b = MaxPool<kernel_shape=[4,4], strides=[4,4]>(a)
        c = Flatten(b)  y = MatMul(c, head) }""",
        {"k": floats(6, 1, 3, 3), "head": floats(96, 10)},
    ),
    "classifier": (
        f"""g (float[t,3] x) => (label, maps) {{
        a = ai.onnx.ml.Scaler<offset=[0.0,1.0,2.0], scale=[1.0,2.0,3.0]>(x)
        label, p = ai.onnx.ml.TreeEnsembleClassifier<{_FOREST.format("class")},
            classlabels_int64s=[4,5,6], post_transform="SOFTMAX">(a)
        maps = ai.onnx.ml.ZipMap<classlabels_int64s=[4,5,6]>(p) }}""",
        {},
    ),
    "regressors": (
        f"""g (float[t,3] x) => (y, label, scores) {{
        a = ai.onnx.ml.TreeEnsembleRegressor<{_FOREST.format("target")}, n_targets=3>(x)
        y = ai.onnx.ml.LinearRegressor<coefficients=[1.0,2.0,3.0], targets=1>(a)
        label, scores = ai.onnx.ml.SVMClassifier<classlabels_ints=[0,1], kernel_type="RBF",
            kernel_params=[0.5,0.0,3.0], coefficients=[1.0,-1.0], rho=[0.1],
            support_vectors=[1.0,2.0,3.0,4.0,5.0,6.0], vectors_per_class=[1,1]>(a) }}""",
        {},
    ),
}


def network(name):
    text, weights = NETWORKS[name]
    model, feed = parse(text, com_microsoft=1, ai_onnx_ml=3), {}
    for key, array in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), key))
    for value in model.graph.input:
        declared = value.type.tensor_type
        shape = [size.dim_value or _SIZES[size.dim_param] for size in declared.shape.dim]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(declared.elem_type)
        feed[value.name] = floats(*shape) if dtype.kind == "f" else np.full(shape, 5, dtype)
    return model, feed


@functools.cache
def node_tests():
    """By operator, so that those with hundreds of tests get no more turns than the others."""
    families = collections.defaultdict(list)
    for name, (content, data_sets, *_) in sorted(generate_cases().items()):
        nodes = onnx.load_from_string(content).graph.node
        family = nodes[0].op_type if len(nodes) == 1 else "several nodes"
        families[family].append((name, content, data_sets[0][0]))
    return list(families.values())


def pick(rng):
    """A name, a model and a feed."""
    draw = rng.random()
    if draw < 0.1:
        graph = RandomGraph(number := rng.randrange(2**32))
        model = graph.model()
        return f"random graph {number}", model, graph.feed(model)
    if draw < 0.35:
        return (name := rng.choice(list(NETWORKS))), *network(name)
    families = node_tests()
    [family] = rng.choices(families, [len(family) ** 0.5 for family in families])
    name, content, inputs = rng.choice(family)
    model = onnx.load_from_string(content)
    return name, model, {v.name: x for v, x in zip(model.graph.input, inputs, strict=False)}


def warm_up():
    """Do once what each child would repeat, and check that the networks are right."""
    node_tests()
    options = onnxjit.SessionOptions()
    options.intra_op_num_threads = 1
    for model, feed in map(network, NETWORKS):
        onnxjit.InferenceSession(model.SerializeToString(), options).run(None, feed)
