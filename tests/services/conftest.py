import pytest
from services import subjects


@pytest.fixture
def hooks():
    """Functions that the operator `services.Visit` calls."""
    yield subjects.hooks
    subjects.hooks.clear()


@pytest.fixture(autouse=True)
def no_settings_in_the_environment(monkeypatch):
    for name in ("ONNXJIT_NUM_THREADS", "ORT_INTRA_OP_NUM_THREADS", "ONNXJIT_DENORMAL_AS_ZERO"):
        monkeypatch.delenv(name, raising=False)
