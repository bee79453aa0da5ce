"""Libraries tell a GPU build from this one by the lack of a `cuda_version`."""

from onnxjit.process import ONNXRUNTIME_VERSION

package_name = "onnxruntime"
__version__ = ONNXRUNTIME_VERSION
