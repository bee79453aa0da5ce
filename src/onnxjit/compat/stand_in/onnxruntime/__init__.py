"""onnxjit, under ONNX Runtime's name and version."""

import sys

from onnxjit import *  # noqa: F403
from onnxjit import capi
from onnxjit.compat import real
from onnxjit.process import ONNXRUNTIME_VERSION

__version__ = version = ONNXRUNTIME_VERSION
package_name = capi.build_and_package_info.package_name
cuda_version = ""

__path__ += real.package_folders()  # noqa: F405
sys.modules[f"{__name__}.capi"] = capi
sys.modules.update({f"{__name__}.capi.{name}": getattr(capi, name) for name in capi.__all__})
