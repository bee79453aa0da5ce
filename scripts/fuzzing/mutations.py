"""Changes to models, feeds and bytes, which mostly leave them nearly right."""

import warnings

import numpy as np
import onnx
from onnx import helper, numpy_helper

SMALL = [0, 0, 1, 1, -1, -1, 2, 2, -2, 3, 4, 5, 7, 8, 16, 17, 33, -5]
LARGE = [
    1000,
    65536,
    10**6,
    2**31 - 1,
    2**31,
    -(2**31),
    2**32,
    2**40,
    2**55,
    2**62,
    2**63 - 1,
    -(2**63),
]
FLOATS = [0.0, -0.0, 0.5, 1.0, -1.0, 2.5, 1e-3, 1e-40, 1e9, -1e9, 3e38, np.inf, -np.inf, np.nan]
WORDS = [
    b"", b"\xff", b"SAME_UPPER", b"SAME_LOWER", b"VALID", b"reflect", b"edge", b"wrap", b"linear",
    b"cubic", b"nearest", b"max", b"add", b"reverse", b"bidirectional", b"align_corners", b"LEAF",
    b"tf_crop_and_resize", b"BRANCH_EQ", b"SOFTMAX", b"ii->i", b"...,...", b"(", b"%s\0\"\n",
]  # fmt: skip
_DTYPES = [helper.tensor_dtype_to_np_dtype(n) for n in sorted(helper.get_all_tensor_dtypes())]
_SCHEMAS = sorted(onnx.defs.get_all_schemas(), key=lambda schema: schema.name)


class Mutant:
    """Changes a model and its feed in place. Each of `MOVES` may find nothing to change."""

    MOVES = (
        *["attribute"] * 6, *["new_attribute"] * 4, *["constant"] * 4, *["freeze"] * 4,
        *["resize"] * 4, *["retype"] * 6, "rewire", "rewire", "outputs", "operator", "opset",
        "stored_tensor", "declaration", "drop",
    )  # fmt: skip

    def __init__(self, rng, model, feed):
        self.rng, self.pick, self.model, self.feed = rng, rng.choice, model, feed
        self.graphs = list(_graphs(model.graph))
        self.nodes = [node for owner in (*self.graphs, *model.functions) for node in owner.node]
        self.has_large_numbers = False

    def mutate(self, count):
        """Says what it did."""
        if self.rng.random() < 0.5:
            self.loosen()
        if self.rng.random() < 0.3:
            for _ in range(len(self.feed) - 1):
                self.freeze(changes=0)
        story = []
        while self.nodes and len(story) < count:
            move = self.pick(self.MOVES)
            if change := getattr(self, move)():
                story.append(f"{move}: {change}"[:300])
        return story

    def other_feed(self):
        feed = dict(self.feed)
        if arrays := self._arrays():
            if self.rng.random() < 0.4:
                old, new = self.pick(feed[self.pick(arrays)].shape or [1]), abs(self.pick(SMALL))
                for name in arrays:  # sizes that were equal stay so
                    shape = [new if n == old else n for n in feed[name].shape]
                    feed[name] = _refilled(feed[name], shape)
            else:
                for name in self.rng.choices(arrays, k=self.pick([1, 1, 2])):
                    feed[name] = self.pick([self._with_values] * 2 + [self._reshaped])(feed[name])
        return feed

    def loosen(self):
        for value in self.model.graph.input:
            for axis, size in enumerate(value.type.tensor_type.shape.dim):
                if self.rng.random() < 0.7:
                    size.dim_param = self.pick([f"n{size.dim_value}", f"{value.name}{axis}"])

    def attribute(self):
        node = self.pick(self.nodes)
        return node.attribute and (node.op_type, self._change(self.pick(node.attribute)))

    def new_attribute(self):
        node = self.pick(self.nodes)
        schemas = [schema for schema in _SCHEMAS if schema.name == node.op_type]
        present = {attribute.name for attribute in node.attribute}
        if not schemas or not (absent := sorted(schemas[0].attributes.keys() - present)):
            return None
        formal = schemas[0].attributes[self.pick(absent)]
        attribute = node.attribute.add(name=formal.name, type=int(formal.type))
        if attribute.type == attribute.INTS:
            attribute.ints.extend([1] * self.pick([1, 2, 2, 2, 4, 4]))
        return node.op_type, self._change(attribute)

    def constant(self):
        tensors = self._tensors()
        return tensors and self._change_tensor(self.pick(tensors))

    def freeze(self, changes=1):
        """An input becomes a constant."""
        if not (arrays := self._arrays()):
            return None
        name, graph = self.pick(arrays[1:] or arrays), self.model.graph
        graph.initializer.append(numpy_helper.from_array(self.feed.pop(name), name))
        graph.input.remove(self._input(name))
        return changes and self._change_tensor(graph.initializer[-1])

    def resize(self):
        return self._change_input(self._reshaped)

    def retype(self):
        """Mostly, all inputs and weights of one type get another of the same kind."""
        if not (arrays := self._arrays()):
            return None
        old = self.feed[self.pick(arrays)].dtype
        alike = [new for new in _DTYPES if ("int" in new.name) == ("int" in old.name)]
        new = self.pick(self.pick([alike, _DTYPES]))
        for name in arrays:
            if self.feed[name].dtype == old and self.rng.random() < 0.9:
                self._change_input(lambda x: _cast(x, new), name)
        for tensor in self._tensors():
            if tensor.data_type == helper.np_dtype_to_tensor_dtype(old):
                self._change_tensor(tensor, lambda x: _cast(x, new))
        return old.name, new.name

    def rewire(self):
        node = self.pick(self.nodes)
        names = ["", *(name for other in self.nodes for name in (*other.input, *other.output))]
        return node.op_type, self._change_list(node.input, lambda: self.pick(names))

    def outputs(self):
        node = self.pick(self.nodes)
        self._change_list(node.output, lambda: self.pick(["", "extra", *node.input]))
        if node.output and self.rng.random() < 0.5:
            self.pick(self.graphs).output.add(name=node.output[-1])
        return node.op_type, node.output

    def operator(self):
        node = self.pick(self.nodes)
        fitting = [s for s in _SCHEMAS if s.min_input <= len(node.input) <= s.max_input]
        schema = self.pick(fitting or _SCHEMAS)
        node.op_type, node.domain = schema.name, schema.domain
        for attribute in [a for a in node.attribute if a.name not in schema.attributes]:
            node.attribute.remove(attribute)
        return schema.name

    def opset(self):
        opset = self.pick(self.model.opset_import)
        opset.version = self.pick([self.rng.randint(1, 25), self.rng.randint(1, 13), self._int()])
        return opset.domain, opset.version

    def stored_tensor(self):
        """Its data no longer fits."""
        if not (tensors := self._tensors()):
            return None
        tensor = self.pick(tensors)
        if self.rng.random() < 0.5:
            tensor.data_type = self.rng.randint(-1, 30)
            return tensor.name, tensor.data_type
        return tensor.name, self._change_list(tensor.dims, self._int)

    def declaration(self):
        graph = self.pick(self.graphs)
        if not (values := [*graph.input, *graph.output, *graph.value_info]):
            return None
        value = self.pick(values)
        sizes = value.type.tensor_type.shape.dim
        match self.rng.randrange(4):
            case 0:
                value.ClearField("type")
            case 1:
                value.type.tensor_type.elem_type = self.rng.randint(-1, 30)
            case _:
                (self.pick(sizes) if sizes else sizes.add()).dim_value = self._int()
        return " ".join(str(value).split())

    def drop(self):
        graph, node = self.pick(self.graphs), self.pick(self.nodes)
        items = self.pick([graph.input, graph.output, graph.initializer, node.attribute])
        return items and items.pop(self.rng.randrange(len(items))).name

    def _int(self, near=0):
        if self.rng.random() < 0.3:
            self.has_large_numbers = True
            return self.pick(LARGE)
        return self.pick([self.pick(SMALL), near ^ 1, near // 2])

    def _float(self):
        self.has_large_numbers = True  # a tiny step makes as long a Range as a huge end
        return self.pick(FLOATS)

    def _arrays(self):
        names = [value.name for value in self.model.graph.input]
        return [name for name in names if isinstance(self.feed.get(name), np.ndarray)]

    def _input(self, name):
        return next(value for value in self.model.graph.input if value.name == name)

    def _tensors(self):
        held = [a.t for node in self.nodes for a in node.attribute if a.HasField("t")]
        return [*held, *(tensor for graph in self.graphs for tensor in graph.initializer)]

    def _change_input(self, change, name=None):
        if not (arrays := self._arrays()):
            return None
        name = name or self.pick(arrays)
        x = self.feed[name] = change(self.feed[name])
        kind = helper.np_dtype_to_tensor_dtype(x.dtype)
        shape = [self.pick([n, n, None]) for n in x.shape]
        self._input(name).CopyFrom(helper.make_tensor_value_info(name, kind, shape))
        return name, x.dtype.name, shape

    def _change(self, attribute):
        match attribute.type:
            case attribute.INT:
                attribute.i = self._int(attribute.i)
            case attribute.FLOAT:
                attribute.f = self._float()
            case attribute.STRING:
                attribute.s = self.pick(WORDS)
            case attribute.INTS:
                self._change_list(attribute.ints, self._int)
            case attribute.FLOATS:
                self._change_list(attribute.floats, self._float)
            case attribute.STRINGS:
                self._change_list(attribute.strings, lambda: self.pick(WORDS))
            case attribute.TENSOR:
                return attribute.name, self._change_tensor(attribute.t)
        if self.rng.random() < 0.03:
            attribute.type = self.rng.randrange(15)
        return " ".join(str(attribute).split())

    def _change_list(self, items, make):
        match self.rng.randrange(8) if items else 0:
            case 0:
                items.append(make())
            case 1:
                items.pop()
            case 2:
                items[:] = [make()] * self.pick([len(items)] * 5 + [0, 70])
            case _:
                items[self.rng.randrange(len(items))] = make()
        return list(items)

    def _change_tensor(self, tensor, change=None):
        try:
            array = numpy_helper.to_array(tensor)
        except ValueError, TypeError, KeyError, MemoryError:  # an earlier change broke it
            return None
        array = (change or self.pick([self._with_values] * 2 + [self._reshaped]))(array)
        tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))
        return tensor.name, array.shape, array.ravel()[:8].tolist()

    def _with_values(self, array):
        array = array.copy()
        for _ in range(self.pick([1, 1, 2, 8]) if array.size else 0):
            if array.dtype == object:
                value = self.pick(WORDS).decode(errors="replace")
            else:
                value = _cast(
                    self._int() if array.dtype.kind in "biu" else self._float(), array.dtype
                )
            array.flat[self.rng.randrange(array.size)] = value
        return array

    def _reshaped(self, array):
        shape = list(array.shape)
        self._change_list(shape, lambda: abs(self.pick(SMALL)))
        return _refilled(array, shape[:8])


def _graphs(graph):
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _graphs(attribute.g)


def _cast(values, dtype):
    array = np.asarray(values)
    if array.dtype == object:
        return array
    if dtype.kind == "O":
        return np.frompyfunc(str, 1, 1)(array.ravel()).reshape(array.shape)
    with warnings.catch_warnings(action="ignore"):  # not every pair of small types has a cast
        return (array if np.can_cast(array.dtype, dtype, "unsafe") else array.astype(float)).astype(
            dtype
        )


def _refilled(array, shape):
    if np.prod(shape, dtype=float) > 200_000:
        return array
    filler = np.full(1, "" if array.dtype == object else 0, array.dtype)
    return np.resize(array if array.size else filler, shape)


def damaged(rng, content):
    content = bytearray(content)
    for _ in range(rng.choice([1, 1, 2, 4])):
        at = rng.randrange(len(content) or 1)
        match rng.randrange(12):
            case 0:
                del content[at:]
            case 1:
                content[at : at + rng.randrange(9)] = rng.randbytes(rng.randrange(9))
            case 2 | 3 | 4:
                word = (rng.choice(SMALL + LARGE) % 2**32).to_bytes(4, "little")
                content[at & -4 : (at & -4) + 4] = word
            case _:
                content[at : at + 1] = [rng.choice([rng.randrange(256), rng.randrange(16)])]
    return bytes(content)


def altered_json(rng, tree):
    """One part of it is replaced."""
    places, waiting = [], [tree]
    for holder in waiting:
        for key in holder if isinstance(holder, dict) else range(len(holder)):
            places.append((holder, key))
            if isinstance(holder[key], dict | list):
                waiting.append(holder[key])
    holder, key = rng.choice(places)
    holder[key] = rng.choice([*SMALL, *LARGE, *FLOATS, 2**70, None, "", "object", [], {}, [[]]])
    return tree
