"""Reading a provider's options, which are all text."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from onnxjit import errors
from onnxjit.options import provider_entry

if TYPE_CHECKING:
    from onnxjit.runtime.cuda import CudaDevice

_FLAGS = {"1": True, "true": True, "0": False, "false": False}


class Settings:
    def __init__(self, provider: str, options: Mapping[str, str], threads: int = 0) -> None:
        self.provider = provider
        self.threads = threads
        """The session's `intra_op_num_threads`."""
        self._options = options
        self.unread = set(options)

    @classmethod
    def among(cls, entries: Mapping[str, str], provider: str, threads: int) -> Settings:
        """Those of a session's configuration entries that are meant for this provider."""
        prefix = provider_entry(provider, "")
        own = (key for key in entries if key.startswith(prefix))
        return cls(provider, {key.removeprefix(prefix): entries[key] for key in own}, threads)

    def __contains__(self, name: str) -> bool:
        return name in self._options

    def text(self, name: str, default: str = "") -> str:
        self.unread.discard(name)
        return self._options.get(name, default)

    def flag(self, name: str, default: bool = False) -> bool:
        value = self.text(name, str(default)).lower()
        if value not in _FLAGS:
            raise self.invalid(name, "True or False")
        return _FLAGS[value]

    def integer(self, name: str, default: int = 0) -> int:
        """One that is not negative."""
        value = self.text(name, str(default))
        if not value.isdecimal():
            raise self.invalid(name, "a whole number")
        return int(value)

    def invalid(self, name: str, expected: str) -> errors.InvalidArgument:
        return errors.InvalidArgument(
            f"the option {name} of {self.provider} must be {expected}, not {self.text(name)!r}"
        )


def cuda_device(settings: Settings) -> CudaDevice:
    """From the options that the providers for NVIDIA's GPUs have in common."""
    from onnxjit.runtime.cuda import CudaDevice

    settings.flag("has_user_compute_stream")  # The handle itself says so.
    return CudaDevice(settings.integer("device_id"), settings.integer("user_compute_stream"))
