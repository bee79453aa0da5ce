"""Which nodes' values a session is asked to dump. Reading this needs no ONNX package."""

import os
from collections.abc import Mapping
from dataclasses import dataclass

from onnxjit import errors

_PREFIX = "onnxjit.dump."
_VARIABLES = {
    "names": "ORT_DEBUG_NODE_IO_NAME_FILTER",
    "types": "ORT_DEBUG_NODE_IO_OP_TYPE_FILTER",
    "inputs": "ORT_DEBUG_NODE_IO_DUMP_INPUT_DATA",
    "outputs": "ORT_DEBUG_NODE_IO_DUMP_OUTPUT_DATA",
    "directory": "ORT_DEBUG_NODE_IO_OUTPUT_DIR",
}


@dataclass(frozen=True)
class DumpSettings:
    names: frozenset[str]
    types: frozenset[str]
    """A node must pass both filters. An empty one lets all through."""
    sides: tuple[str, ...]
    """Among "input" and "output"."""
    directory: str
    """Empty for the standard output."""


def dump_settings(config_entries: Mapping[str, str]) -> DumpSettings | None:
    """None if nothing is to be dumped. An entry overrides ONNX Runtime's variable for it."""
    known = [_PREFIX + key for key in _VARIABLES]
    for key in config_entries:
        if key.startswith(_PREFIX) and key not in known:
            raise errors.InvalidArgument(f"there is no entry {key!r}, only {', '.join(known)}")
    given = {
        key: config_entries.get(_PREFIX + key, os.environ.get(variable, ""))
        for key, variable in _VARIABLES.items()
    }
    names, types = (frozenset(filter(None, given[key].split(";"))) for key in ("names", "types"))
    switches = {side: given[f"{side}s"] for side in ("input", "output")}
    for side, switch in switches.items():
        if switch not in ("", "0", "1"):
            setting = f"{_PREFIX}{side}s ({_VARIABLES[side + 's']})"
            raise errors.InvalidArgument(f"{setting} must be 0 or 1, not {switch!r}")
    sides = [side for side, switch in switches.items() if switch == "1"]
    if not sides and (names or types):
        sides = [side for side, switch in switches.items() if switch != "0"]
    directory = given["directory"] and os.path.abspath(given["directory"])
    return DumpSettings(names, types, tuple(sides), directory) if sides else None
