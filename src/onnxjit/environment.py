"""What ONNX Runtime's callers ask about the runtime as a whole."""

import sys
from collections.abc import Mapping

CPU_PROVIDER, CUDA_PROVIDER = "CPUExecutionProvider", "CUDAExecutionProvider"
CHANNEL_BLOCK = "ONNXJIT_ORT_CHANNEL_BLOCK"
"""The variable that says how an .ort file's weights were reordered, where it does not."""
PROVIDERS_ENTRY = "onnxjit.providers"
"""The key of the configuration entry that lists a session's providers, and the group of entry
points through which other packages add theirs."""

_OWN_PROVIDERS = {
    "TensorrtExecutionProvider": ("onnxjit.providers.tensorrt", "tensorrt", "cuda.bindings"),
    CUDA_PROVIDER: ("onnxjit.cuda.provider", "cuda.bindings", "nvmath", "cudnn"),
    "OpenVINOExecutionProvider": ("onnxjit.providers.openvino", "openvino"),
}
"""The module of each, and then the packages that it needs."""


def get_all_providers() -> list[str]:
    return list(dict.fromkeys([*_OWN_PROVIDERS, *installed_providers(), CPU_PROVIDER]))


def get_available_providers() -> list[str]:
    """The CPU comes first and takes every node, so passing this whole list changes nothing."""
    return [CPU_PROVIDER, *installed_providers()]


def installed_providers() -> dict[str, str]:
    """Where the class of each is, as `module:name`. None of them is imported."""
    from importlib.metadata import entry_points

    added = {point.name: point.value for point in entry_points(group=PROVIDERS_ENTRY)}
    own = {
        name: f"{module}:{name}"
        for name, (module, *packages) in _OWN_PROVIDERS.items()
        if all(map(_is_installed, packages))
    }
    return {name: place for name, place in (own | added).items() if name != CPU_PROVIDER}


def providers_before_cpu(entries: Mapping[str, str]) -> list[str]:
    """Those that a session's configuration gives a chance of any node, in order."""
    names = [*filter(None, entries.get(PROVIDERS_ENTRY, "").split(",")), CPU_PROVIDER]
    return list(dict.fromkeys(names[: names.index(CPU_PROVIDER)]))


def _is_installed(package: str) -> bool:
    from importlib.util import find_spec

    try:
        return bool(sys.modules.get(package) or find_spec(package))
    except ImportError:  # its parent is missing
        return False


def get_device() -> str:
    return "GPU" if CUDA_PROVIDER in installed_providers() else "CPU"


def disable_telemetry_events() -> None:
    """There is nothing to turn off: onnxjit reports to no one."""


def set_default_logger_severity(severity: int) -> None:
    """There is nothing to quieten: onnxjit keeps no log, and reports problems as exceptions."""
