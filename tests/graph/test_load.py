import mmap
import os

import ml_dtypes
import numpy as np
import onnx
import pytest
from models import floats, parse

from onnxjit import InferenceSession, errors
from onnxjit.graph.load import load

WEIGHTS = floats(4, 5)


def model_with(weights=WEIGHTS):
    model = parse("m () => (float[4,5] y) { y = Identity(w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    return model


def save_external(folder, location, weights=WEIGHTS, offset=0):
    """Writes the model, and returns its path and what belongs at `location`."""
    model = model_with(weights)
    [tensor] = model.graph.initializer
    content = bytes(offset) + tensor.raw_data
    tensor.ClearField("raw_data")
    tensor.data_location = tensor.EXTERNAL
    tensor.external_data.add(key="location", value=str(location))
    tensor.external_data.add(key="offset", value=str(offset))
    folder.mkdir(exist_ok=True)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx", content


def loaded_weights(source):
    return load(source).ir.graph.initializers["w"].const_value.numpy()


def test_external_data_is_mapped(tmp_path):
    path, content = save_external(tmp_path, "data.bin", offset=64)
    (tmp_path / "data.bin").write_bytes(content)
    array = loaded_weights(path)
    np.testing.assert_array_equal(array, WEIGHTS)
    while isinstance(array, np.ndarray):
        array = array.base
    assert isinstance(array.obj, mmap.mmap)


@pytest.mark.parametrize("weights", [WEIGHTS, np.arange(-4, 5).astype(ml_dtypes.int4)])
def test_external_data_may_be_unaligned_or_packed(tmp_path, weights):
    path, content = save_external(tmp_path, "data.bin", weights, offset=3)
    (tmp_path / "data.bin").write_bytes(content)
    array = loaded_weights(path)
    assert array.flags.aligned
    np.testing.assert_array_equal(array, weights, strict=True)


def test_a_cache_of_links_to_blobs_loads(tmp_path):
    blob, content = save_external(tmp_path / "blobs", "model.onnx_data")
    (tmp_path / "blobs/1234").write_bytes(content)
    (tmp_path / "snapshot").mkdir()
    (tmp_path / "snapshot/model.onnx").symlink_to(blob)
    (tmp_path / "snapshot/model.onnx_data").symlink_to("../blobs/1234")
    np.testing.assert_array_equal(loaded_weights(tmp_path / "snapshot/model.onnx"), WEIGHTS)


@pytest.mark.parametrize("location", ["../data.bin", "{outside}", "link.bin"])
def test_external_data_stays_in_the_folder(tmp_path, location):
    outside = tmp_path / "data.bin"
    path, content = save_external(tmp_path / "model", location.format(outside=outside))
    outside.write_bytes(content)
    (tmp_path / "model/link.bin").symlink_to(outside)
    with pytest.raises(errors.InvalidGraph, match="is outside"):
        load(path)


def test_external_data_that_is_missing_or_short(tmp_path):
    path, content = save_external(tmp_path, "data.bin")
    with pytest.raises(errors.NoSuchFile, match=r"data\.bin does not exist"):
        load(path)
    with pytest.raises(errors.NoSuchFile, match="load it by its path"):
        load(path.read_bytes())
    (tmp_path / "data.bin").write_bytes(content[:-1])
    with pytest.raises(errors.InvalidGraph, match=r"'w'.*needs 80 bytes.*has 79"):
        load(path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "it has no graph"),
        (b"<html>Not found</html>", "not an ONNX model"),
        (model_with().SerializeToString()[:-40], "cut short"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "git lfs pull"),
    ],
    ids=["empty", "junk", "truncated", "pointer"],
)
def test_a_file_that_is_no_model(tmp_path, content, message):
    (tmp_path / "model.onnx").write_bytes(content)
    with pytest.raises(errors.InvalidProtobuf, match=rf"model\.onnx.*{message}"):
        load(tmp_path / "model.onnx")


def test_a_path_that_is_no_file(tmp_path):
    for path in (tmp_path / "absent.onnx", tmp_path):
        with pytest.raises(errors.NoSuchFile, match=path.name):
            load(path)


@pytest.mark.parametrize("dims", [[4, 6], [4, 4], [-1, 5]])
@pytest.mark.parametrize(
    "weights", [WEIGHTS, np.ones((4, 5), ml_dtypes.int4), np.full((4, 5), "a")]
)
def test_data_must_fit_its_shape(weights, dims):
    model = model_with(weights)
    model.graph.initializer[0].dims[:] = dims
    with pytest.raises(errors.InvalidGraph, match="tensor 'w' does not fit"):
        load(model.SerializeToString())


def test_the_cache_does_not_let_external_data_leave_the_folder(tmp_path):
    path, content = save_external(tmp_path / "model", "data.bin")
    data = tmp_path / "model/data.bin"
    data.write_bytes(content)
    InferenceSession(path)
    outside = data.rename(tmp_path / "data.bin")
    data.symlink_to(outside)
    with pytest.raises(errors.InvalidGraph, match="is outside"):
        InferenceSession(path)


@pytest.mark.parametrize("location", ["cycle", "pipe", "a\0b", "a" * 5000], ids=range(4))
def test_external_data_that_is_no_file(tmp_path, location):
    path, _ = save_external(tmp_path, location)
    (tmp_path / "cycle").symlink_to("cycle")
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(errors.NoSuchFile, match="external data"):
        InferenceSession(path)


def test_external_data_beyond_four_gigabytes(tmp_path):
    path, content = save_external(tmp_path, "data.bin")
    model = onnx.load(path, load_external_data=False)
    model.graph.initializer[0].external_data[1].value = str(2**32 + 64)
    path.write_bytes(model.SerializeToString())
    with (tmp_path / "data.bin").open("wb") as sparse_file:
        sparse_file.seek(2**32 + 64)
        sparse_file.write(content)
    np.testing.assert_array_equal(loaded_weights(path), WEIGHTS)
