"""Compiling must not recurse, or write new code, for each link of a long chain."""

import functools

import numpy as np
from harness import run
from models import floats, parse
from native import Compiled, f32

from onnxjit import dims
from onnxjit import tensor as T


def chain(length, link):
    return lambda x: functools.reduce(link, range(length), x)


def check(function, most_routines):
    compiled = Compiled(function, f32("m", "n"))
    assert len({step.kernel for step in compiled.program.kernel_steps}) <= most_routines
    compiled.compare(*compiled.samples(m=3, n=7))


def test_pointwise():
    check(chain(5000, lambda x, n: -x), most_routines=3)


def test_reshapes_and_transposes():
    def shuffle(x, n):
        return T.reshape(T.permute(x, [1, 0]), x.shape)

    check(chain(200, shuffle), most_routines=3)


def test_a_wide_concatenation():
    check(lambda x: T.concat([x + (n + 3) for n in range(500)], 1), most_routines=1)


def test_sizes_that_nest_deeply():
    def shrink(x, n):
        return T.narrow(x, 0, 0, dims.maximum(x.shape[0] - 1, 0))

    x = floats(2000, 2)
    [got] = Compiled(chain(300, shrink), f32("m", 2)).run(x)
    np.testing.assert_array_equal(got, x[:1700])


def test_paddings_that_are_data():
    model = parse("""g (float[a,b,c,d] x, int64[8] first, int64[8] second) => (y) {
        reflected = Pad<mode="reflect">(x, first)
        y = Pad(reflected, second) }""")
    x, first, second = floats(2, 3, 4, 5), np.arange(8) % 2, np.arange(8) % 3
    want = np.pad(np.pad(x, first.reshape(2, 4).T, "reflect"), second.reshape(2, 4).T)
    np.testing.assert_array_equal(run(model, {"x": x, "first": first, "second": second})[0], want)


def test_reshapes_of_sizes_that_may_be_negative():
    """As in wav2vec 2.0. With no guards, each layer's sizes hold several of the last one's."""
    layer = """
        conv{n} = Conv<strides=[2]>(x{n}, w)
        length{n} = Shape<start=2>(conv{n})
        less{n} = Sub(length{n}, one)
        shape{n} = Concat<axis=0>(rest, one, less{n})
        cut{n} = Slice(conv{n}, one, end, two)
        flat{n} = Reshape(cut{n}, shape{n})
        turned{n} = Transpose<perm=[1, 0, 2]>(flat{n})
        x{next} = Reshape(turned{n}, line)"""
    model = parse(f"""g (float[1,1,t] x0) => (x8) <
        float[1,1,5] w = {{0.1, 0.2, 0.3, 0.2, 0.1}}, int64[1] one = {{1}}, int64[1] two = {{2}},
        int64[1] rest = {{-1}}, int64[1] end = {{99999}}, int64[3] line = {{1, 1, -1}}> {{
        {"".join(layer.format(n=n, next=n + 1) for n in range(8))} }}""")
    want = x = floats(1, 1, 5000)
    for _ in range(8):
        want = np.correlate(want.ravel(), [0.1, 0.2, 0.3, 0.2, 0.1])[::2][1:]
    np.testing.assert_allclose(run(model, {"x0": x})[0].ravel(), want, atol=1e-6)
