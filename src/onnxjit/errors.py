"""The exception classes of ONNX Runtime, under the same names."""


class Error(Exception):
    """The base of every error that a model or an input can cause."""


class Fail(Error):
    """The model cannot compute a result from these inputs."""


class InvalidArgument(Error):
    """An input, an index or an option is not what the model expects."""


class MissingInput(InvalidArgument, ValueError):
    """The feed lacks an input. ONNX Runtime raises a plain `ValueError` for this."""


class NoSuchFile(Error):
    """A model or its external data is missing."""


class InvalidProtobuf(Error):
    """The bytes are not an ONNX model."""


class InvalidGraph(Error):
    """The model breaks the rules of the standard."""


class InvalidProgram(Error):
    """A compiled file is damaged, has another version of the format, or needs another CPU."""


class NotImplemented(Error):
    """The model needs an operator or a feature that onnxjit lacks."""


class RuntimeException(Error):
    """A run failed for a reason outside the model, such as a lack of memory."""


class EPFail(Error):
    """An execution provider failed."""


class EngineError(Error):
    """Never raised; programs written for ONNX Runtime may name it."""


class NoModel(Error):
    """Never raised; programs written for ONNX Runtime may name it."""


class ModelLoaded(Error):
    """Never raised; programs written for ONNX Runtime may name it."""


class ModelLoadCanceled(Error):
    """Never raised; programs written for ONNX Runtime may name it."""


class ModelRequiresCompilation(Error):
    """Never raised; programs written for ONNX Runtime may name it."""


class NotFound(Error):
    """Never raised; programs written for ONNX Runtime may name it."""


class DeviceReset(Error):
    """Never raised; programs written for ONNX Runtime may name it."""
