"""The programs of a file that `onnxjit compile` wrote, with no compiler to fall back on."""

from collections.abc import Sequence
from pathlib import Path

from onnxjit import errors
from onnxjit.runtime import cpu
from onnxjit.runtime.executor import GuardFailed
from onnxjit.runtime.program import Build
from onnxjit.runtime.program_file import ProgramFile
from onnxjit.runtime.program_set import ProgramSet
from onnxjit.runtime.variant import Feed


class DeployedPrograms(ProgramSet):
    def __init__(
        self, path: Path, threads: int, *, is_profiled: bool, denormal_as_zero: str | None = None
    ) -> None:
        super().__init__(threads, is_profiled=is_profiled, denormal_as_zero=denormal_as_zero)
        self._path = path
        try:
            with path.open("rb") as file:
                stored = ProgramFile(file)
                best = self._best_of([purpose.target for purpose in stored.purposes])
                self._builds = [(p, stored.program(p)) for p in stored.purposes if p.target == best]
        except OSError as failure:
            raise errors.NoSuchFile(f"cannot read {path}: {failure.strerror}") from failure
        self.signature = stored.signature
        self.fast_path = self._add(self._builds[0]).fast_path

    def _obtain(self, feed: Feed, failed_guard: GuardFailed | None) -> Build:
        for purpose, program in self._builds:
            if purpose.serves(feed, is_fallback=failed_guard is not None):
                return purpose, program
        if failed_guard is not None:
            raise errors.InvalidArgument(
                f"this feed breaks an assumption of {self._path}: {failed_guard}. If the feed is"
                " right, compile the model with --general."
            ) from None
        raise errors.InvalidArgument(
            f"{self._path} has no program for this feed's names, ranks or deciding values. Compile"
            " the model with such a feed as an --example."
        )

    def _best_of(self, targets: Sequence[cpu.Target]) -> cpu.Target:
        machine = cpu.in_use()
        if fitting := [target for target in targets if cpu.can_run(target, machine)]:
            return max(fitting, key=lambda t: (len(t.features), t.is_amd == machine.is_amd))

        def lack(target: cpu.Target) -> str:
            if target.architecture != machine.architecture:
                return f"{target.cpu} needs {target.architecture}"
            return f"{target.cpu} needs {', '.join(sorted(target.features - machine.features))}"

        lacks = "; ".join(map(lack, dict.fromkeys(targets)))
        raise errors.InvalidProgram(
            f"{self._path} has no code that this CPU can run ({lacks}). Compile the model with"
            " another --cpu."
        )
