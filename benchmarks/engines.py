"""Each engine in a process of its own, which is frozen whenever it is not being asked something."""

import functools
import multiprocessing
import os
import signal
import time
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

import onnxjit
from onnxjit.cli import peers

REFERENCE = "reference"
"""ONNX Runtime, set to give exact int8 sums. It is not timed."""
_REPLY_SECONDS = 120


class EngineFailed(Exception):
    pass


class Engine:
    def __init__(self, name: str, model: Path, threads: int, precision: str) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, far_end = context.Pipe()
        self._process = context.Process(
            target=_serve, args=(far_end, name, model, threads, precision)
        )
        self._process.start()
        far_end.close()

    def outputs(self, feed: Path) -> list[Any]:
        return self._ask(feed, 0)

    def seconds_per_run(self, feed: Path, seconds: float) -> float:
        return self._ask(feed, seconds)

    def close(self) -> None:
        self._process.kill()
        self._process.join()

    def _ask(self, feed: Path, seconds: float) -> Any:
        try:
            os.kill(self._process.pid, signal.SIGCONT)
            self._pipe.send((feed, seconds))
            if not self._pipe.poll(_REPLY_SECONDS):
                self.close()
                raise EngineFailed("no answer")
            reply = self._pipe.recv()
            os.kill(self._process.pid, signal.SIGSTOP)
        except EOFError, OSError:
            raise EngineFailed("its process ended") from None
        if isinstance(reply, EngineFailed):
            raise reply
        return reply


def _serve(pipe: Connection, name: str, model: Path, threads: int, precision: str) -> None:
    run = None
    while True:
        feed_path, seconds = pipe.recv()
        try:
            run = run or _open(name, model, threads, precision)
            feed = dict(np.load(feed_path))
            outputs = run(feed)  # which also warms the caches and wakes the threads
            pipe.send(_seconds_per_run(run, feed, seconds) if seconds else list(outputs))
        except Exception as failure:  # each engine has exception classes of its own
            pipe.send(EngineFailed(" ".join(str(failure).split())[:160]))


def _open(name: str, model: Path, threads: int, precision: str) -> peers.Runner:
    """Default settings, but for the threads and the precision. ONNX Runtime has no bf16 mode."""
    if name == "onnxjit":
        options = onnxjit.SessionOptions(intra_op_num_threads=threads)
        options.add_session_config_entry("onnxjit.precision", precision)
        session = onnxjit.InferenceSession(model, options)
        return lambda feed: session.run(None, feed)
    if name == REFERENCE:
        onnxruntime = peers.import_peer("onnxruntime")
        return peers.PEERS["onnxruntime"](onnxruntime, model, threads, is_exact=True)
    open_model = peers.PEERS[name]
    if name == "openvino":
        open_model = functools.partial(open_model, precision=precision)
    return open_model(peers.import_peer(name), model, threads)


def _seconds_per_run(run: peers.Runner, feed: dict[str, Any], seconds: float) -> float:
    runs, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < seconds:
        run(feed)
        runs += 1
    return elapsed / runs
