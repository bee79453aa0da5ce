"""What ONNX Runtime's callers ask about the runtime as a whole."""

from __future__ import annotations

CPU_PROVIDER = "CPUExecutionProvider"
CHANNEL_BLOCK = "ONNXJIT_ORT_CHANNEL_BLOCK"
"""The variable that says how an .ort file's weights were reordered, where it does not."""


def get_available_providers() -> list[str]:
    return [CPU_PROVIDER]


def get_device() -> str:
    return "CPU"


def disable_telemetry_events() -> None:
    """There is nothing to turn off: onnxjit reports to no one."""


def set_default_logger_severity(severity: int) -> None:
    """There is nothing to quieten: onnxjit keeps no log, and reports problems as exceptions."""
