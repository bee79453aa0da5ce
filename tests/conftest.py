import os
import sys
import tempfile
from pathlib import Path

import hypothesis
import pytest
from plan_verifier import verify_every_plan  # noqa: F401

# Both peers report usage over the network unless told not to.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["openvino_telemetry"] = None

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")

# Sessions that are opened outside a test, as by a module's fixture, use no cache.
os.environ["ONNXJIT_CACHE_MIB"] = "0"


@pytest.fixture(autouse=True)
def cache_dir():
    """Each test has an empty cache of its own, and none touches the user's."""
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setenv("ONNXJIT_CACHE_DIR", folder)
        patch.delenv("ONNXJIT_CACHE_MIB")
        yield Path(folder)
