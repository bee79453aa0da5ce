"""Random operators. Every bound is many standard errors wide, and most draws are seeded."""

import numpy as np
import pytest
from harness import run
from models import parse

from onnxjit import InferenceSession

COUNT = 200_000


@pytest.mark.parametrize("dtype", [1, 11])
def test_distributions(dtype):
    model = parse(f"""g () => (uniform, normal) {{
        uniform = RandomUniform<shape=[{COUNT}], dtype={dtype}, low=2.0, high=6.0, seed=1.0>()
        normal = RandomNormal<shape=[{COUNT}], dtype={dtype}, mean=3.0, scale=2.0, seed=2.0>()
    }}""")
    uniform, normal = run(model, {})
    assert uniform.min() >= 2 and uniform.max() <= 6
    np.testing.assert_allclose(np.histogram(uniform, 10, (2, 6))[0], COUNT / 10, rtol=0.04)
    quantiles = np.quantile((normal - 3) / 2, [0.00135, 0.1587, 0.5, 0.8413, 0.99865])
    np.testing.assert_allclose(quantiles, [-3, -1, 0, 1, 3], atol=0.08)
    correlations = np.corrcoef([uniform[1:], uniform[:-1], normal[1:], normal[:-1]])
    np.testing.assert_allclose(correlations, np.eye(4), atol=0.015)


def test_only_a_seed_repeats_the_draws():
    model = parse("""g (float[n] x) => (seeded, first, second) {
        seeded = RandomNormalLike<seed=5.0>(x)
        first = RandomNormalLike(x)
        second = RandomNormalLike(x)
    }""")
    session, feed = InferenceSession(model.SerializeToString()), {"x": np.zeros(64, np.float32)}
    runs = [session.run(None, feed), session.run(None, feed), run(model, feed)]
    assert len({outputs[0].tobytes() for outputs in runs}) == 1
    assert len({draw.tobytes() for outputs in runs for draw in outputs[1:]}) == 6


def test_choices_follow_their_chances():
    model = parse(f"""g (float[n] chance, float[1, 4] logits, bool training) => (a, b, kept, mask)
    <float ratio = {{0.75}}> {{
        a = Bernoulli<seed=1.0>(chance)
        b = Multinomial<sample_size={COUNT}, seed=2.0>(logits)
        kept, mask = Dropout<seed=3>(chance, ratio, training)
    }}""")
    logits = np.float32([[100, -np.inf, 100 + np.log(3), -np.inf]])
    feed = {"chance": np.full(COUNT, 0.25, np.float32), "logits": logits}
    coins, classes, kept, mask = run(model, feed | {"training": np.array(True)})
    np.testing.assert_allclose([coins.mean(), mask.mean()], 0.25, atol=0.005)
    shares = np.bincount(classes[0], minlength=4) / COUNT
    np.testing.assert_allclose(shares, [0.25, 0, 0.75, 0], rtol=0.02)
    np.testing.assert_array_equal(kept, mask)
    *_, kept, mask = run(model, feed | {"training": np.array(False)})
    assert mask.all() and (kept == 0.25).all()
