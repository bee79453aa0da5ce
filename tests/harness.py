"""Ways to run a model, for tests to compare."""

from onnxjit import InferenceSession, errors
from onnxjit.dims import Symbol
from onnxjit.graph.load import load
from onnxjit.graph.specialize import specialized
from onnxjit.runtime import feeds
from onnxjit.tensor import traversal


def run(model, feed):
    """Compile a ModelProto and run it."""
    return InferenceSession(model.SerializeToString()).run(None, feed)


def evaluate(model, feed, *, speculate=True):
    """Trace a ModelProto and run its primitives' NumPy evaluators."""
    loaded = load(model.SerializeToString())
    checked = feeds.check_feed(loaded.signature, feed)
    with specialized(loaded, checked, speculate=speculate) as traced:
        arguments = feeds.arguments(checked, traced.variant)
    arrays = [arguments[parameter.op.name] for parameter in traced.block.parameters]
    sizes = {
        (size, actual)
        for parameter, array in zip(traced.block.parameters, arrays, strict=True)
        for size, actual in zip(parameter.shape, array.shape, strict=True)
        if isinstance(size, Symbol)
    }
    if len(dict(sizes)) == len(sizes):
        try:
            results = traversal.evaluate(traced.block, arrays, dict(sizes))
            return feeds.gather_outputs(results, traced.forms)
        except errors.Fail:
            if not speculate:
                raise
    # A guard may have failed. If it was a real check, the general variant fails it too.
    return evaluate(model, feed, speculate=False)
