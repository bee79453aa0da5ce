"""Watching a model being tuned."""

from collections.abc import Mapping

from onnxjit.tuning.contest import Entry


class Observer:
    """This one ignores all that it is told."""

    def begin(self, kernels: int) -> None:
        pass

    def has_time(self) -> bool:
        """Whether to tune one more kernel."""
        return True

    def contest(
        self, operation: str, signature: str, winner: str, entries: Mapping[str, Entry]
    ) -> None:
        pass

    def end(self, seconds_before: float, seconds_after: float) -> None:
        """The times of the whole model."""
