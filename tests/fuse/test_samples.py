"""A batch is run in parts only where no sample can tell."""

import pytest
from native import Compiled, f32, weights

from onnxjit import tensor as T
from onnxjit.fuse.samples import separable_batch
from onnxjit.runtime.executor import Executor
from onnxjit.runtime.frame import Tally
from onnxjit.runtime.profile import Profile

SEPARABLE = {
    "a softmax of each row": lambda x: T.softmax(x, -1),
    "rows merged with the batch": lambda x: T.reshape(
        T.matmul(T.reshape(x, [x.shape[0] * 4, 6]), weights(6, 3)), [x.shape[0], 12]
    ),
    "a product of activations": lambda x: T.matmul(x, T.permute(x, [0, 2, 1])),
    "the batch moved and moved back": lambda x: T.permute(
        T.exp(T.permute(x, [1, 0, 2])), [1, 0, 2]
    ),
    "a table spread over the batch": lambda x: T.concat(
        [x, T.expand(weights(1, 6), (x.shape[0], 1, 6))], 1
    ),
}
ENTANGLED = {
    "a softmax over the batch": lambda x: T.softmax(x, 0),
    "the sum of everything": lambda x: x / T.reduce("add", x, [0, 1, 2]),
    "the number of samples": lambda x: x * T.cast(T.from_sizes(x.shape[0]), T.F32),
    "each sample's number": lambda x: x * T.cast(T.positions(x.shape, 0), T.F32),
    "a reversal": lambda x: T.narrow(x, 0, x.shape[0] - 1, x.shape[0], -1),
    "a running total": lambda x: T.accumulate("add", x, 0),
    "a reshape across samples": lambda x: T.reshape(
        T.reshape(x, [4, x.shape[0], 6]) * weights(4, 1, 1), x.shape
    ),
    "a result with the batch inside": lambda x: [x + 1, T.permute(x, [1, 0, 2])],
    "a product of samples": lambda x: T.matmul(
        T.matmul(rows := T.reshape(x, [x.shape[0], 24]), T.permute(rows, [1, 0])), rows
    ),
}


@pytest.mark.parametrize("name", SEPARABLE)
def test_parts_of_a_large_batch(name):
    compiled = Compiled(SEPARABLE[name], f32("b", 4, 6))
    [x], profile = compiled.samples(b=200_003), Profile(compiled.program)
    Executor(compiled.program, 1).run({"x0": x}, profile=profile)
    assert profile.tallies[:, Tally.CALLS].min() > 1
    for count in (0, 1, len(x)):
        compiled.compare(x[:count])


@pytest.mark.parametrize("name", ENTANGLED)
def test_samples_that_depend_on_the_others(name):
    assert separable_batch(Compiled(ENTANGLED[name], f32("b", 4, 6)).block) is None
