"""Paths that kernels take only for certain layouts: each is seen to be taken, or not to be."""

import numpy as np
import pytest
from native import Compiled, Input, f32, sweep, weights

from onnxjit import dims
from onnxjit import tensor as T
from onnxjit.kernels import depthwise, epilogue, left_rows, nest
from onnxjit.kernels.masking import Mask
from onnxjit.kernels.softmax import OnlineRows


@pytest.fixture
def spy(monkeypatch):
    """Gives a list that fills with the arguments and the result of each call."""

    def spy(owner, name):
        calls, original = [], getattr(owner, name)

        def recording(*arguments):
            calls.append((arguments, original(*arguments)))
            return calls[-1][1]

        monkeypatch.setattr(owner, name, recording)
        return calls

    return spy


def convolve(x, filters, pad=0, groups=1):
    ones, pads = [1] * (x.rank - 2), [pad] * (x.rank - 2)
    return T.convolve(
        x, filters, strides=ones, dilations=ones, before=pads, after=pads, groups=groups
    )


@pytest.mark.parametrize(
    ("planes", "dtype"), [(2, T.F64), (3, T.F32), (3, T.U8), (3, T.BOOL), (4, T.I16), (5, T.F32)]
)
def test_up_to_four_planes_are_woven(check, spy, planes, dtype):
    woven = spy(nest, "interleave")
    image = Input((2, planes, "n"), dtype)
    sizes = sweep(n=[0, 1, 3, 4, 7, 8, 9, 15, 16, 17, 1500])
    check(lambda x: T.permute(x, [0, 2, 1]), image, sizes=sizes)
    assert bool(woven) == (planes <= 4)


def test_planes_are_woven_with_padding_and_work_of_their_own(check, spy):
    def prepare(x):
        padded = T.pad(x * weights(3, 1, 1), [0, 1, 2], [0, 1, 3], T.constant(7, T.F32))
        return T.permute(padded, [1, 2, 0])

    woven = spy(nest, "interleave")
    check(prepare, f32(3, "h", "w"), sizes=sweep(h=[1, 4], w=[1, 3, 11, 40]))
    assert woven


def test_planes_with_gaps_between_their_pixels_are_not_woven(check, spy):
    woven = spy(nest, "interleave")
    join = lambda *images: T.concat([T.permute(x, [1, 0]) for x in images], 1)  # noqa: E731
    check(join, *[f32(3, "n")] * 5, sizes=sweep(n=[1, 19]))
    assert not woven


def padded_rows(x, before=(2, 0), after=(3, 0)):
    return T.pad(x, before, after, T.constant(7, T.F32))


@pytest.mark.parametrize(
    ("function", "width", "loops"),
    [
        (padded_rows, 3, 1),
        (padded_rows, 8, 1),
        (lambda x: T.concat([x, -x, x], 0), 3, 1),
        (padded_rows, 9, 2),
        (lambda x: padded_rows(x, (2, 1)), 3, 2),
        (lambda x: padded_rows(x) * weights(3), 3, 2),
        (lambda x: T.narrow(padded_rows(x), 0, 0, x.shape[0] // 2 + 2, 2), 3, 2),
    ],
)
def test_short_rows_are_padded_as_one_run(check, spy, function, width, loops):
    merges = spy(nest, "_merge_loops")
    check(function, f32("n", width), sizes=sweep(n=[0, 1, 2, 5, 6, 900]))
    assert {len(remaining) for _, (remaining, _) in merges} == {loops}


LOWEST = float(np.finfo(np.float32).min)


def is_past(s):
    rows, keys = (T.arange(n) for n in s.shape[-2:])
    return keys <= T.unsqueeze(rows, 1) + (s.shape[-1] - s.shape[-2])


def softmax(s):
    return T.softmax(s, -1)


def without_nan(p):
    return T.where(T.is_nan(p), 0, p)


def spelled_out(s):
    exponentials = T.exp(s - T.reduce("fmax", s, [-1]))
    return exponentials / T.reduce("add", exponentials, [-1])


MASKS = {
    "causal": lambda s, bias: softmax(T.where(is_past(s), s * 0.25, -np.inf)),
    "additive": lambda s, bias: softmax(s * 0.25 + bias),
    "subtracted": lambda s, bias: softmax(bias - s),
    "boolean": lambda s, bias: softmax(T.where(bias < 0, LOWEST, s)),
    "soft-capped": lambda s, bias: softmax(T.tanh(s / 5) * 5 + bias),
    "spelled out": lambda s, bias: spelled_out(s + bias),
    "without NaN": lambda s, bias: without_nan(softmax(s + bias)),
}
NO_MASKS = {
    "none": lambda s, bias: softmax(s * 0.25),
    "not monotonic": lambda s, bias: softmax(T.sin(s) + bias),
    "score twice": lambda s, bias: softmax(s - T.tanh(s) + bias),
    "score decides": lambda s, bias: softmax(T.where(s > 0, bias, 0)),
    "smoothed": lambda s, bias: softmax(s + bias) + 0.01,
    "filled": lambda s, bias: T.where(bias < 0, 0.5, softmax(s + bias)),
    "no softmax": lambda s, bias: T.exp(s + bias - T.reduce("fmax", s + bias, [-1])),
}


@pytest.mark.parametrize("name", MASKS | NO_MASKS)
def test_keys_are_skipped_only_behind_a_mask(spy, name):
    def attend(q, k, v, bias):
        return T.matmul((MASKS | NO_MASKS)[name](T.matmul(q, T.permute(k, [0, 2, 1])), bias), v)

    searches = spy(Mask, "over")
    code = Compiled(attend, f32(3, 30, 8), f32(3, "n", 8), f32(3, "n", 8), f32(3, 1, "n"))
    assert code.kernels[-1] == "Attention"
    assert any(mask is not None for _, mask in searches) == (name in MASKS)
    for keys in (33, 70, 400):
        *arrays, bias = code.samples(n=keys)
        bias[:, 0] = np.where(np.arange(keys) < np.c_[[keys, 17, 1]], 0, LOWEST)
        code.compare(*arrays, bias)


ONLINE = {
    "plain": softmax,
    "spelled out": spelled_out,
    "scaled": lambda s: softmax(s) * 0.5,
    "without NaN": lambda s: without_nan(softmax(s)),
}
WHOLE_ROWS = {
    "smoothed": lambda s: softmax(s) + 0.01,
    "gated": lambda s: softmax(s) * T.tanh(s),
    "filled": lambda s: T.where(is_past(s), softmax(s), 0),
}


def compile_attention(weigh, target=None):
    def attend(q, k, v, bias):
        return T.matmul(weigh(T.matmul(q, T.permute(k, [1, 0])) + bias), v)

    return Compiled(attend, f32("m", 8), f32("n", 8), f32("n", 20), f32("m", "n"), target=target)


@pytest.mark.parametrize("name", ONLINE | WHOLE_ROWS)
def test_a_softmax_is_online_if_one_factor_finishes_a_row(spy, runnable_target, name):
    finished = spy(OnlineRows, "scale")
    code = compile_attention((ONLINE | WHOLE_ROWS)[name], runnable_target)
    assert code.kernels[-1] == "Attention"
    assert bool(finished) == (name in ONLINE)
    for sizes in [*sweep(m=[1, 14], n=[383, 384, 385, 768, 801]), {"m": 50, "n": 15000}]:
        *arrays, bias = code.samples(**sizes)
        slopes = np.resize([0.1, -0.1, 0], (sizes["m"], 1))  # the peak comes last, or first
        code.compare(*arrays, bias + (slopes * np.arange(sizes["n"]).clip(0, 900)).astype("f4"))


@pytest.mark.parametrize("name", ["plain", "without NaN"])
@pytest.mark.parametrize("value", [1, np.inf])
def test_an_online_softmax_on_logits_that_are_not_finite(name, value):
    code = compile_attention(ONLINE[name])
    q, k, v, bias = code.samples(m=9, n=900)
    bias[0], bias[1, :400], bias[2, 300:], bias[3] = -np.inf, -np.inf, -np.inf, LOWEST
    bias[4, 5], bias[5, 500], bias[6, 5], bias[7, 899] = np.nan, np.nan, np.inf, np.inf
    v[450, 3] = value
    code.compare(q, k, v, bias)
    for row in range(len(q)):
        code.compare(q[row : row + 1], k, v, bias[row : row + 1])


def gelu(x):
    return x * 0.5 * (1 + T.erf(x * 0.70710678))


LAYERS = {
    "Gemm": (lambda x: T.matmul(x, weights(48, 37)), epilogue),
    "Winograd": (lambda x: convolve(x, weights(3, 3, 48, 56), 1), epilogue),
    "Depthwise": (lambda x: convolve(x, weights(3, 3, 1, 48), 1, groups=48), depthwise),
}


@pytest.mark.parametrize("kernel", LAYERS)
def test_gelu_is_evaluated_at_several_places_at_once(check, spy, kernel):
    layer, module = LAYERS[kernel]

    def block(x, gate):
        y = layer(x) * 0.1
        return gelu(y + weights(y.shape[-1])) * gate

    calls = spy(module, "abreast")
    sizes = [*sweep(h=[1], w=[1, 2, 3, 4, 5, 7]), {"h": 3, "w": 9}, {"h": 9, "w": 17}]
    code = check(block, f32(1, "h", "w", 48), f32(1, "h", "w", 1), sizes=sizes)
    assert code.kernels == [kernel]
    assert any(len(values) > 1 for _, values in calls)


@pytest.mark.parametrize("kernel", LAYERS)
def test_cheap_work_is_evaluated_at_one_place(spy, kernel):
    layer, module = LAYERS[kernel]
    calls = spy(module, "abreast")
    assert Compiled(lambda x: T.maximum(layer(x), 0), f32(1, 9, 17, 48)).kernels == [kernel]
    assert {len(values) for _, values in calls} == {1}


def doubled(x):
    batch, height, width, channels = x.shape
    shape = batch, 2 * height, 2 * width, channels
    return T.remap(x, shape, lambda i: (i[0], i[1] // 2, i[2] // 2, i[3]))


def scrambled(x):
    batch, height, width, channels = x.shape
    return T.reshape(T.permute(x, [0, 2, 1, 3]), [batch, 1, height * width, channels])


def cropped(x):
    return T.narrow(x, 2, 0, dims.ceildiv(x.shape[2], 2), 2)


@pytest.mark.parametrize("view", [doubled, scrambled, cropped])
@pytest.mark.parametrize(
    "layer", [lambda x: T.matmul(x, weights(11, 9)), lambda x: convolve(x, weights(3, 2, 11, 9), 1)]
)
def test_rows_are_read_in_place_through_any_view(check, spy, view, layer):
    tests = spy(left_rows, "_are_linear")
    sizes = sweep(h=[1, 3], w=[1, 4, 5, 17])
    [kernel] = check(lambda x: layer(view(x)), f32(2, "h", "w", 11), sizes=sizes).kernels
    assert kernel.endswith("Gemm")
    _, is_linear_along_a_line = tests[-1]
    assert is_linear_along_a_line == (view is cropped)
