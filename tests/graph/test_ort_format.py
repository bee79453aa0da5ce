"""Files made by ONNX Runtime's own converter."""

import struct
from contextlib import suppress

import numpy as np
import onnx
import onnxruntime
import pytest
from models import assert_same, floats, peer_answers
from onnxruntime.tools.convert_onnx_models_to_ort import (
    OptimizationStyle,
    convert_onnx_models_to_ort,
)
from rewriting import build, operators, random_feed

import onnxjit
from onnxjit import errors
from onnxjit.graph.blocked_channels import unblock
from onnxjit.graph.flatbuffer import Buffer, Damaged
from onnxjit.graph.load import load


def convert(model, folder, style="Fixed", platform="arm"):
    onnx.save(model, folder / "model.onnx")
    convert_onnx_models_to_ort(
        folder / "model.onnx",
        optimization_styles=[OptimizationStyle[style]],
        target_platform=platform,
    )
    [path] = folder.glob("*.ort")
    return path


def assert_runs_like(source, model):
    session = onnxjit.InferenceSession(source)
    for seed in (0, 1):
        feed = random_feed(model, seed)
        assert_same(session.run(None, feed), peer_answers(model, feed), rtol=1e-4, atol=1e-4)
    return session


def varied_model():
    model = build(
        """g (float[n,3,6,6] x, bool c) => (float[n,4,6,6] y, string[2] t, seq(float[n,4,6,6]) s) {
            a = Conv<pads=[1,1,1,1]>(x, w)  b = LeakyRelu<alpha=0.25>(a)
            y = If(c) <then_branch = l () => (float[n,4,6,6] p) { p = Add(b, sparse) },
                       else_branch = r () => (float[n,4,6,6] q) <float k = {2}> { q = Mul(b, k) }>
            t = Where(c, words, others)  s = SequenceConstruct(b, y) }""",
        w=floats(4, 3, 3, 3),
        words=np.array(["naïve", ""], object),
        others=np.array(["a", "b"], object),
    )
    parts = map(
        onnx.numpy_helper.from_array, (floats(2), np.array([1, 20])), ("sparse", ""), strict=True
    )
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(*parts, [6, 6]))
    model.producer_name, model.model_version, model.doc_string = "maker", 7, "about"
    model.metadata_props.add(key="labels", value="cat,dog")
    return model


@pytest.fixture(scope="module")
def content(tmp_path_factory):
    return convert(varied_model(), tmp_path_factory.mktemp("ort")).read_bytes()


@pytest.mark.parametrize("style", ["Fixed", "Runtime"])
def test_both_styles_run_and_keep_their_signature(tmp_path, style):
    path = convert(varied_model(), tmp_path, style).rename(tmp_path / "any.name")
    ours, theirs = assert_runs_like(path, varied_model()), tmp_path / "model.onnx"
    theirs = onnxruntime.InferenceSession(theirs)
    for got, want in zip(ours.get_inputs(), theirs.get_inputs(), strict=True):
        assert (got.name, got.type, got.shape) == (want.name, want.type, want.shape)
    assert [o.type for o in ours.get_outputs()] == [o.type for o in theirs.get_outputs()]
    about = ours.get_modelmeta()
    assert (about.producer_name, about.version, about.description) == ("maker", 7, "about")
    assert about.custom_metadata_map["labels"] == "cat,dog"


def test_bytes_are_optimized_to_valid_onnx(content):
    result = onnxjit.optimize(content)
    onnx.checker.check_model(result, full_check=True)
    assert {opset.domain for opset in result.opset_import} == {"", "com.microsoft"}
    feed = random_feed(result, 1)
    assert_same(peer_answers(result, feed), peer_answers(varied_model(), feed), 1e-4, 1e-5)


def test_maps(tmp_path):
    model = build(
        """g (float[n,2] x) => (seq(map(string, float)) y) {
            y = ai.onnx.ml.ZipMap<classlabels_strings=["no", "yes"]>(x) }""",
        domains={"ai_onnx_ml": 1},
    )
    session = onnxjit.InferenceSession(convert(model, tmp_path))
    assert session.run(None, {"x": np.array([[1, 2]], np.float32)}) == [[{"no": 1, "yes": 2}]]


@pytest.mark.parametrize("opset", [10, 21])
def test_blocked_channels_are_undone(tmp_path, opset):
    resize = "Resize(e, scales)" if opset == 10 else 'Resize<mode="linear">(e, , scales)'
    model = build(
        f"""g (float[n,3,6,6] x, float[n,6,6,20] z) => (float[n,12,12,20] y, float[n,20,3,3] m) {{
            a = Conv<pads=[1,1,1,1]>(x, first, bias)  b = Relu(a)
            t = Transpose<perm=[0,3,1,2]>(z)  u = Conv(t, square)  v = Add(u, b)
            c = Conv<group=20, pads=[1,1,1,1]>(v, depthwise)
            p = GlobalAveragePool(c)  d = Conv(p, square)  e = Add(c, d)
            f = {resize}  y = Transpose<perm=[0,2,3,1]>(f)
            m = MaxPool<kernel_shape=[2,2], strides=[2,2]>(c) }}""",
        opset,
        first=floats(20, 3, 3, 3),
        bias=floats(20),
        square=floats(20, 20, 1, 1) / 4,
        depthwise=floats(20, 1, 3, 3),
        scales=np.array([1, 1, 2, 2], np.float32),
    )
    path = convert(model, tmp_path, platform="amd64")
    assert_runs_like(path, model)
    result = onnxjit.optimize(path)
    assert not {"ReorderInput", "ReorderOutput"} & operators(result).keys()
    feed = random_feed(model)
    assert_same(peer_answers(result, feed), peer_answers(model, feed), rtol=1e-4, atol=1e-4)


def blocked_convolution(weights, block):
    """As a converter with blocks of that size writes it, whatever this CPU is."""
    filters, depth, height, width = weights.shape
    padded = np.pad(weights, [(0, -filters % block), (0, 0), (0, 0), (0, 0)])
    stored = padded.reshape(-1, block, depth, height, width).transpose(0, 2, 3, 4, 1)
    return build(
        f"""g (float[1,{depth},4,4] x) => (float[1,{filters},3,3] y) <float[1,{len(padded)},3,3] a>
        {{ a = com.microsoft.nchwc.Conv(x, w)
           y = com.microsoft.nchwc.ReorderOutput<channels={filters}>(a) }}""",
        w=stored.reshape(padded.shape),
    )


@pytest.mark.parametrize("block", [8, 16])
def test_the_file_decides_the_size_of_blocks(block):
    weights = floats(20, 3, 2, 2)
    model = blocked_convolution(weights, block)
    unblock([model.graph], 21, "the model")
    plain = build("g (float[1,3,4,4] x) => (float[1,20,3,3] y) { y = Conv(x, w) }", w=weights)
    assert_runs_like(model.SerializeToString(), plain)


def test_a_size_of_blocks_that_cannot_be_told_must_be_stated(monkeypatch):
    model = blocked_convolution(floats(32, 3, 2, 2), 8)
    with pytest.raises(errors.InvalidGraph, match="does not say for which CPU"):
        unblock([model.graph], 21, "the model")
    monkeypatch.setenv("ONNXJIT_ORT_CHANNEL_BLOCK", "8")
    unblock([model.graph], 21, "the model")
    assert not any(node.domain.endswith("nchwc") for node in model.graph.node)


def test_a_producer_name_is_not_mistaken_for_the_mark():
    model = varied_model()
    model.producer_name = "ORTModule"
    assert model.SerializeToString()[4:8] == b"ORTM"
    assert load(model.SerializeToString()).signature.metadata.producer_name == "ORTModule"


def test_a_newer_version_is_refused(content):
    newer = content.replace(b"\x01\x00\x00\x006\x00", b"\x01\x00\x00\x009\x00", 1)
    with pytest.raises(errors.InvalidProtobuf, match="version '9' of the ORT format"):
        load(newer)


def test_a_file_that_is_cut_short_is_refused(content):
    for length in range(8, len(content) - 16, 97):
        with pytest.raises(errors.InvalidProtobuf, match="damaged or cut short"):
            load(content[:length])


def test_damage_gives_only_our_errors(content):
    rng, refused = np.random.default_rng(0), 0
    for _ in range(600):
        damaged = bytearray(content)
        for at in rng.integers(8, len(content), 4):
            damaged[at] = rng.choice([0, 1, 4, 127, 255, rng.integers(256)])
        refused += 1
        with suppress(errors.Error):
            load(bytes(damaged))
            refused -= 1
    assert 100 < refused < 600


def chain(links, first, second):
    """Tables of two fields, each of which points that many bytes past the start of its table."""
    layout = struct.pack("<4H", 8, 12, 4, 8)
    tables = (struct.pack("<iII", 8 + 12 * n, first - 4, second - 8) for n in range(links))
    return struct.pack("<I", 12) + layout + b"".join(tables) + struct.pack("<i", -4) + bytes(4)


def explore(table):
    for slot in filter(table.has, (0, 1)):
        explore(table.table(slot, "a link"))


def test_shared_tables_cannot_expand():
    with pytest.raises(Damaged, match="used twice"):
        explore(Buffer(chain(64, 12, 12)).root())


def test_nesting_is_limited():
    with pytest.raises(Damaged, match="nested too deeply"):
        explore(Buffer(chain(5000, 12, 12)).root())


def test_shared_data_cannot_expand():
    buffer = Buffer(struct.pack("<I", 1 << 20) + bytes(1 << 20))
    with pytest.raises(Damaged, match="overlap"):
        for _ in range(3):
            buffer.vector(0, 1)
