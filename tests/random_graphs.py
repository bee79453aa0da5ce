"""Random small ONNX graphs. They grow node by node, on the values that ONNX Runtime computes."""

import random
import warnings

import numpy as np
import onnx
from models import peer_answers
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

_DTYPES = [np.float32] * 5 + [np.float64, np.int32, np.int64, np.int64, np.uint8, np.bool_]
_LENGTHS = [1, 1, 2, 2, 3, 3, 4, 5, 6, 8, 17]
_MOST_ELEMENTS = 20_000

_UNARY = (
    "Abs", "Neg", "Relu", "Sigmoid", "Tanh", "Erf", "Floor", "Ceil", "Round", "Sign", "Softplus",
    "Softsign", "Elu", "Selu", "HardSigmoid", "HardSwish", "LeakyRelu", "Gelu", "Mish", "Identity",
    "Not", "BitwiseNot", "IsNaN", "IsInf", "Atan", "Size", "Shape", "NonZero", "GlobalAveragePool",
)  # fmt: skip
_BINARY = (
    "Add", "Add", "Sub", "Mul", "Mul", "Div", "Max", "Min", "Mean", "Sum", "Equal", "Less",
    "GreaterOrEqual", "And", "Xor", "BitwiseOr", "PRelu",
)  # fmt: skip
_REDUCTIONS = ["Sum", "Mean", "Max", "Min", "L1", "L2", "SumSquare", "LogSumExp"]


def reference_answers(model, feed):
    with warnings.catch_warnings(action="ignore"):
        return list(map(np.asarray, ReferenceEvaluator(model).run(None, feed)))


class RandomGraph:
    """Each of `MOVES` proposes a node that reads `x`; it is kept if both oracles can run it."""

    MOVES = (
        "unary", "unary", "binary", "binary", "binary", "where", "clip", "cast", "reduce", "reduce",
        "along_axis", "transpose", "reshape", "unsqueeze", "slice", "concat", "split", "pad",
        "expand", "tile", "gather", "gather_elements", "trilu", "matmul", "matmul", "gemm",
        "convolve", "pool", "resize", "normalize",
    )  # fmt: skip

    def __init__(self, seed):
        self.random, self.rng = random.Random(seed), np.random.default_rng(seed)
        self.pick = self.random.choice
        self.opset = self.pick([18, 19, 21, 22])
        self.is_extreme, self.has_empty_axes = (self._chance(0.2) for _ in range(2))
        self.values, self.nodes, self.inputs, self.constants = {}, [], [], []
        shape = [self._length() for _ in range(self.pick([0, 1, 2, 2, 3, 3, 4, 4]))]
        self.tensors = [self._operand(self._array(shape, self.pick(_DTYPES)), is_input=True)]
        count = self.random.randint(2, 12)
        for _ in range(6 * count):
            if len(self.nodes) < count:
                x = self.pick([self.tensors[-1], self.pick(self.tensors)])
                move = getattr(self, self.pick(self.MOVES))
                if self.values[x].ndim or move in (self.unary, self.binary, self.unsqueeze):
                    move(x, self.values[x])

    def model(self):
        used = {name for node in self.nodes for name in node.input}
        outputs = [name for name in self.tensors if name not in used or self._chance(0.1)]
        return self._model(self.nodes, self.inputs, outputs)

    def feed(self, model):
        return {value.name: self.values[value.name] for value in model.graph.input}

    def unary(self, x, value):
        self._add(self.pick(_UNARY), [x])

    def binary(self, x, value):
        op_type = self.pick(_BINARY)
        if op_type == "Div":  # the standard leaves an integer's division by zero undefined
            self._add(op_type, [x, self._operand(np.array(self.pick([2, 3, 7]), value.dtype))])
        else:
            self._add(op_type, self.random.sample([x, self._partner(value)], 2))

    def where(self, x, value):
        self._add("Where", [self._partner(value, np.bool_), x, self._partner(value)])

    def clip(self, x, value):
        bounds = [self._operand(np.array(n, value.dtype)) for n in (0, 1)]
        self._add("Clip", [x, *(self.pick([bound, bound, ""]) for bound in bounds)])

    def cast(self, x, value):
        dtype = np.dtype(self.pick(_DTYPES))
        is_defined = value.dtype.kind != "f" or dtype.kind in "fb" or np.all(abs(value - 100) < 100)
        if is_defined:
            self._add("Cast", [x], to=helper.np_dtype_to_tensor_dtype(dtype))

    def reduce(self, x, value):
        name = self.pick(_REDUCTIONS if value.dtype.kind == "f" else ["Sum", "Max", "Min"])
        axes = self._operand(np.array(self._axes(value)), is_input=False)
        self._add(f"Reduce{name}", [x, axes], keepdims=self.pick([0, 1]))

    def along_axis(self, x, value):
        axis = self._axes(value)[0]
        op_type = self.pick(["Softmax", "Softmax", "LogSoftmax", "ArgMax", "Flatten", "CumSum"])
        if op_type == "CumSum":
            flags = {"exclusive": self.pick([0, 1]), "reverse": self.pick([0, 1])}
            self._add(op_type, [x, self._operand(np.array(axis))], **flags)
        elif op_type != "ArgMax" or not np.isnan(value).any():
            self._add(op_type, [x], axis=axis)

    def transpose(self, x, value):
        self._add("Transpose", [x], perm=self.random.sample(range(value.ndim), value.ndim))

    def reshape(self, x, value):
        shape = self.pick([[-1], [0, -1], [-1, 2], [0, -1, 1, 2], [-1, value.shape[-1]], [3, -1]])
        self._add("Reshape", [x, self._sizes(self.pick([shape, value.shape[::-1]]))])

    def unsqueeze(self, x, value):
        self._add("Unsqueeze", [x, self._sizes([self.random.randint(-1, value.ndim)])])

    def slice(self, x, value):
        axes = self._axes(value)
        ends = [0, 1, 2, -1, -2, 5, 2**63 - 1, -(2**63)]
        choices = [0, 0, 1, *ends], [99, 99, *ends], [1, 1, 1, 2, 3, -1, -2]
        starts, stops, steps = (self._sizes(self.random.choices(c, k=len(axes))) for c in choices)
        self._add("Slice", [x, starts, stops, self._sizes(axes), steps])

    def concat(self, x, value):
        axis, shape = self._axes(value)[0], list(value.shape)
        shape[axis] = self._length()
        choices = [x, self._operand(self._array(shape, value.dtype)), self._partner(value)]
        self._add("Concat", [x, *self.random.choices(choices, k=self.pick([1, 2, 5]))], axis=axis)

    def split(self, x, value):
        self._add("Split", [x], outputs=2, axis=self._axes(value)[0], num_outputs=2)

    def pad(self, x, value):
        mode = self.pick(["constant", "constant", "edge", "reflect"])
        amounts = self._sizes(self.random.choices([0, 0, 1, 2], k=2 * value.ndim))
        self._add("Pad", [x, amounts, self._operand(self._array([], value.dtype))], mode=mode)

    def expand(self, x, value):
        shape = [self._length() if n == 1 else self.pick([1, n]) for n in (1, *value.shape)]
        self._add("Expand", [x, self._sizes(shape)])

    def tile(self, x, value):
        self._add("Tile", [x, self._sizes(self.random.choices([1, 1, 2, 3], k=value.ndim))])

    def gather(self, x, value):
        axis, shape = self._axes(value)[0], [self._length() for _ in range(self.pick([0, 1, 2]))]
        self._add("Gather", [x, self._indices(shape, value.shape[axis])], axis=axis)

    def gather_elements(self, x, value):
        axis = self._axes(value)[0]
        indices = self._indices(value.shape, value.shape[axis])
        if self._chance(0.5):
            self._add("GatherElements", [x, indices], axis=axis)
        else:
            self._add("ScatterElements", [x, indices, x], axis=axis, reduction="add")

    def trilu(self, x, value):
        diagonal = self._operand(np.array(self.random.randint(-2, 2)))
        self._add("Trilu", [x, diagonal], upper=self.pick([0, 1]))

    def matmul(self, x, value):
        batch = self.pick([[], [], [self.pick([1, n]) for n in value.shape[:-2]]])
        shape = self.pick([[*batch, value.shape[-1], self._length()]] * 4 + [value.shape[-1:]])
        self._add("MatMul", [x, self._operand(self._array(shape, value.dtype))])

    def gemm(self, x, value):
        flip, columns = self.pick([0, 1]), self._length()
        shapes = [columns, value.shape[-1 + flip]], [self.pick([1, columns])]
        operands = [self._operand(self._array(shape, value.dtype)) for shape in shapes]
        self._add("Gemm", [x, *operands], transA=flip, transB=1, alpha=0.5, beta=2.0)

    def convolve(self, x, value):
        if value.ndim > 2 and value.size:
            window, channels = self._window(value), value.shape[1]
            group = self.pick([1, channels])
            filters = group * self.pick([1, 2, 5])
            op_type, shape = self.pick(
                [
                    ("Conv", [filters, channels // group]),
                    ("ConvTranspose", [channels, filters // group]),
                ]
            )
            shapes = [*shape, *window["kernel_shape"]], [filters]
            operands = [self._operand(self._array(shape, value.dtype)) for shape in shapes]
            self._add(op_type, [x, *operands], group=group, **window)

    def pool(self, x, value):
        if value.ndim > 2 and value.size and np.isfinite(value).all():
            op_type = self.pick(["MaxPool", "AveragePool"])
            self._add(op_type, [x], ceil_mode=self.pick([0, 1]), **self._window(value))

    def resize(self, x, value):
        if value.ndim == 4 and value.dtype == np.float32 and np.isfinite(value).all():
            scales = self._operand(np.float32([1, 1, *self.random.choices([0.5, 1, 2, 4], k=2)]))
            self._add("Resize", [x, "", scales], mode=self.pick(["nearest", "linear"]))

    def normalize(self, x, value):
        axis = self._axes(value)[0]
        scale = self._operand(self._array(value.shape[axis:], value.dtype))
        self._add("LayerNormalization", [x, scale], axis=axis, epsilon=0.01)

    def _chance(self, probability):
        return self.random.random() < probability

    def _length(self):
        return 0 if self.has_empty_axes and self._chance(0.2) else self.pick(_LENGTHS)

    def _axes(self, value):
        axes = self.random.sample(range(value.ndim), self.random.randint(1, value.ndim))
        return [axis - self.pick([0, value.ndim]) for axis in axes]

    def _window(self, value):
        kernel = [min(self.pick([1, 2, 3]), n) for n in value.shape[2:]]
        pads = [self.random.randrange(n) for n in 2 * kernel]
        return {
            "kernel_shape": kernel,
            "pads": pads,
            "strides": [self.pick([1, 2]) for _ in kernel],
        }

    def _array(self, shape, dtype):
        dtype = np.dtype(dtype)
        if dtype.kind == "b":
            return np.asarray(self.rng.random(shape) < 0.5)
        if dtype.kind == "f":
            usual, rare = self.rng.standard_normal(shape), [np.nan, np.inf, -np.inf, 0]
        else:
            usual, rare = (
                self.rng.integers(-9, 10, shape),
                [np.iinfo(dtype).min, np.iinfo(dtype).max],
            )
        is_rare = self.rng.random(shape) < 0.1 * self.is_extreme
        return np.where(is_rare, self.rng.choice(rare, shape), usual).astype(dtype)

    def _indices(self, shape, limit):
        return self._operand(np.asarray(self.rng.integers(-limit, max(limit, 1), shape)))

    def _sizes(self, sizes):
        return self._operand(np.array(sizes, np.int64), is_input=self._chance(0.15), is_static=True)

    def _partner(self, value, dtype=None):
        """An earlier tensor, or a new operand, that broadcasts with `value`."""
        dtype = dtype or value.dtype
        shape = [self.pick([n, n, 1]) for n in value.shape[self.random.randint(0, value.ndim) :]]
        alike = [name for name in self.tensors if self.values[name].dtype == dtype]
        if alike and self._chance(0.5):
            return self.pick(alike)
        return self._operand(self._array(shape, dtype))

    def _operand(self, array, is_input=None, is_static=False):
        name = f"v{len(self.values)}"
        self.values[name] = array
        if self._chance(0.5) if is_input is None else is_input:
            # Axes that share a name need not have one size.
            hints = [n if is_static else self.pick([n, n, None, f"n{n}", "n"]) for n in array.shape]
            self.inputs.append(self._declared(name, hints))
        else:
            self.constants.append(numpy_helper.from_array(array, name))
        return name

    def _declared(self, name, shape=None):
        kind = helper.np_dtype_to_tensor_dtype(self.values[name].dtype)
        return helper.make_tensor_value_info(name, kind, shape)

    def _add(self, op_type, sources, outputs=1, **attributes):
        names = [f"t{len(self.nodes)}_{n}" for n in range(outputs)]
        node = helper.make_node(op_type, sources, names, **attributes)
        operands = [self._declared(name) for name in dict.fromkeys(sources) if name]
        model = self._model([node], operands, names, constants=())
        try:
            results = peer_answers(model, self.feed(model))
            shapes = list(map(np.shape, reference_answers(model, self.feed(model))))
        except Exception:  # their errors share no base class
            return
        if shapes != [result.shape for result in results]:
            return
        if all(result.size <= _MOST_ELEMENTS and result.ndim <= 5 for result in results):
            self.values.update(zip(names, results, strict=True))
            self.nodes.append(node)
            self.tensors += names

    def _model(self, nodes, inputs, outputs, constants=None):
        used = {*outputs, *(name for node in nodes for name in node.input)}
        graph = helper.make_graph(
            nodes,
            "random",
            [value for value in inputs if value.name in used],
            [onnx.ValueInfoProto(name=name) for name in outputs],
            [c for c in (self.constants if constants is None else constants) if c.name in used],
        )
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, ir_version=10, opset_imports=opsets)
