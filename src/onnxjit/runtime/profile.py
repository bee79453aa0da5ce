"""What each step of a run took, and ONNX Runtime's file format for that."""

import json
import os
import re
import threading
import time
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np

from onnxjit import errors
from onnxjit.runtime.frame import Tally
from onnxjit.runtime.program import KernelStep, Program

MOST_EVENTS = 1_000_000

_ORIGIN = re.compile(r"(\S+) node (['\"])(.*?)\2(?: in |$)")


class Profile:
    """A row of `Tally` for each of a program's kernel steps. Runs add to it."""

    def __init__(self, program: Program) -> None:
        self.steps = program.kernel_steps
        self.tallies = np.zeros((len(self.steps), Tally.SIZE), np.int64)

    def ran(self) -> Iterator[tuple[KernelStep, list[int]]]:
        pairs = zip(self.steps, self.tallies.tolist(), strict=True)
        return ((step, tally) for step, tally in pairs if tally[Tally.CALLS])


def nodes_of(step: KernelStep) -> list[tuple[str, str]]:
    """The operator and the name of each node that the step does work for."""
    matches = map(_ORIGIN.match, step.origins)
    return [(match[1], match[3]) for match in matches if match]


class Recorder:
    """A session's profiles, from when it is made until `finish`. Times are `monotonic_ns`."""

    def __init__(self, *, is_on: bool) -> None:
        self.is_on = is_on
        self.runs: list[tuple[dict[str, Any], Profile]] = []
        self._events: list[dict[str, Any]] = []
        self._room = MOST_EVENTS
        self._opened, self._origin = datetime.now(), time.monotonic_ns()

    def add_span(self, name: str, start: int) -> None:
        """Something that began at `start` has just ended."""
        if self.is_on:
            self._events.append(self._session_event(name, start))

    def add_run(self, profile: Profile, start: int) -> None:
        if self.is_on and self._room > 0:
            self._room -= 1 + len(profile.steps)
            self.runs.append((self._session_event("model_run", start), profile))

    def finish(self, prefix: str) -> str:
        """Write a Chrome trace and return its path, or "" if nothing is being recorded."""
        if not self.is_on:
            return ""
        events = list(self._events)
        for run, profile in list(self.runs):
            events += (self._step_event(step, tally, run["tid"]) for step, tally in profile.ran())
            events.append(run)
        path = f"{prefix}_{self._opened:%Y-%m-%d_%H-%M-%S_%f}"[:-3] + ".json"
        try:
            Path(path).write_text("[\n" + ",\n".join(map(json.dumps, events)) + "\n]\n")
        except OSError as failure:
            raise errors.Fail(f"cannot write the profile to {path}: {failure.strerror}") from None
        self.is_on, self.runs, self._events = False, [], []
        return path

    def _session_event(self, name: str, start: int) -> dict[str, Any]:
        duration = time.monotonic_ns() - start
        return self._event("Session", name, threading.get_native_id(), start, duration, {})

    def _step_event(self, step: KernelStep, tally: list[int], thread: int) -> dict[str, Any]:
        nodes = nodes_of(step) or [(step.kind, step.kernel)]
        args = {
            "op_name": "+".join(dict.fromkeys(operator for operator, _ in nodes)),
            "provider": "CPUExecutionProvider",
            "kernel": step.kernel,
            "nodes": [name for _, name in nodes],
            "calls": tally[Tally.CALLS],
            "tasks": tally[Tally.TASKS],
            "operations": tally[Tally.OPERATIONS],
            "bytes": tally[Tally.BYTES],
        }
        name, start = f"{nodes[-1][1]}_kernel_time", tally[Tally.FIRST_START]
        return self._event("Node", name, thread, start, tally[Tally.NANOSECONDS], args)

    def _event(
        self, category: str, name: str, thread: int, start: int, duration: int, args: dict[str, Any]
    ) -> dict[str, Any]:
        return {
            "cat": category,
            "pid": os.getpid(),
            "tid": thread,
            "dur": duration / 1000,
            "ts": (start - self._origin) / 1000,
            "ph": "X",
            "name": name,
            "args": args,
        }
