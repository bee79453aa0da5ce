"""A run may release the x87 unit, which must not show in the caller's arithmetic."""

import ctypes

import numpy as np
import pytest
from models import floats, parse
from onnx import numpy_helper
from services.subjects import in_child, open_session

from onnxjit import jit as k
from onnxjit.jit import float_mode
from onnxjit.jit.linker import link
from onnxjit.runtime import cpu
from onnxjit.runtime.image import Image, LoadedImage

ZEN3 = cpu.NAMED["znver3"]
UPWARD = 0x800
STATE_IN_USE = bytes.fromhex("b901000000 0f01d0 c3")  # mov ecx, 1; xgetbv; ret

pytestmark = pytest.mark.skipif(not cpu.can_run(ZEN3), reason="the code needs AVX2")


def test_the_callers_long_doubles_and_rounding_survive(monkeypatch):
    monkeypatch.setenv("ONNXJIT_CPU", "znver3")
    model = parse("m (float[64,256] x) => (float[64,256] y) { y = MatMul(x, w) }")
    model.graph.initializer.append(numpy_helper.from_array(floats(256, 256), "w"))
    session, feed, one = open_session(model), {"x": floats(64, 256)}, np.longdouble(1)

    def serve():
        session.run(None, feed)
        assert one + 2.0**-63 > one
        assert one + 2.0**-70 == one
        assert ctypes.CDLL("libm.so.6").fesetround(UPWARD) == 0
        session.run(None, feed)
        assert one + 2.0**-70 > one

    in_child(serve)


@pytest.mark.skipif(not cpu.this_machine().is_amd, reason="others need not track the unit's use")
def test_the_unit_counts_as_unused_afterwards():
    routine = k.define("release", ZEN3, [], float_mode.release_x87)
    images = link({"f": routine}), Image(STATE_IN_USE, {"f": 0}, {})
    loaded = [LoadedImage(image, {}) for image in images]
    release, state_in_use = (ctypes.CFUNCTYPE(ctypes.c_int)(x.exports["f"]) for x in loaded)
    assert np.longdouble(1) / 3 > 0
    assert state_in_use() & 1
    release()
    assert not state_in_use() & 1
