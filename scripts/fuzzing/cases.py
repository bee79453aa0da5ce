"""A damaged file with its feeds, and trying it as a user would."""

import io
import json
import os
import random
import signal
import struct
import sys
import tempfile
import zlib
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnxruntime
from native import guarded

import onnxjit
from fuzzing import mutations, seeds
from onnxjit.runtime import program_file

OUTCOMES = ("refused", "bad feed", "ran", "long run")
CPU_SECONDS = 20
_MAY_RUN_LONG = "This run may have been asked for much work."


def limit_time():
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)


@dataclass
class Case:
    story: list[str]
    """The model that it began as, and each change."""
    content: bytes
    feeds: list[dict] = field(default_factory=list)
    is_parallel: bool = False
    is_optimized: bool = True
    may_run_long: bool = False

    def attempt(self):
        # First, since a run may leave no memory for them.
        feeds = [
            {name: _between_guards(x, at_start=n % 2) for name, x in feed.items()}
            for n, feed in enumerate(self.feeds)
        ]
        with tempfile.NamedTemporaryFile() as file:
            file.write(self.content)
            file.flush()
            try:
                session = self.open(file.name)
            except onnxjit.Error:
                return "refused"
            has_run = [self.run(session, feed) for feed in feeds]
            return "ran" if any(has_run) or not has_run else "bad feed"

    def open(self, path):
        options = onnxjit.SessionOptions()
        options.intra_op_num_threads = 3 if self.is_parallel else 1
        if self.is_parallel:
            options.execution_mode = onnxjit.ExecutionMode.ORT_PARALLEL
        if not self.is_optimized:
            options.graph_optimization_level = onnxjit.GraphOptimizationLevel.ORT_DISABLE_ALL
        return onnxjit.InferenceSession(path, options)

    def run(self, session, feed):
        if self.may_run_long:
            limit_time()  # or one feed's long run would count against the next one's compile
            print(_MAY_RUN_LONG, file=sys.stderr, flush=True)
        with suppress(onnxjit.Error):
            session.run(None, feed)
            return True
        return False


class DamagedProgram(Case):
    def open(self, path):
        return onnxjit.load_compiled(path)


class ForgedProgram(Case):
    """Its checksum is right. Whoever can do that can change its code too, so it is only read."""

    def open(self, path):
        with open(path, "rb") as file:
            stored = program_file.ProgramFile(file)
            return list(map(stored.program, stored.purposes))


def is_excused(log):
    """Whether time ran out in a run, with its compile done, that a loop or a number made long."""
    stack = log.rpartition("Current thread")[2]
    return _MAY_RUN_LONG in log and " in _obtain" not in stack


def generate(name):
    rng = random.Random(name)
    origin, model, feed = seeds.pick(rng)
    story, kind = [origin], rng.choices(["graph", "feed", "onnx", "ort", "ojit"], [28, 5, 2, 3, 2])
    feeds = [feed]
    if kind == ["ojit"] and (content := _compiled(model)):
        if rng.random() < 0.5:
            return DamagedProgram([*story, "ojit"], mutations.damaged(rng, content), feeds)
        return ForgedProgram([*story, "forged ojit"], _forged(rng, content))
    if kind == ["ort"] and (content := _converted(model)):
        return Case([*story, "ort"], mutations.damaged(rng, content), feeds, may_run_long=True)
    if kind == ["onnx"]:
        content = mutations.damaged(rng, model.SerializeToString())
        return Case([*story, "bytes"], content, feeds, may_run_long=True)
    mutant = mutations.Mutant(rng, model, feed)
    story += mutant.mutate(0 if kind == ["feed"] else rng.choice([1, 1, 1, 2, 2, 3, 5]))
    feeds += [mutant.other_feed() for _ in range(12 if kind == ["feed"] else 3)]
    may_run_long = mutant.has_large_numbers or any(n.op_type == "Loop" for n in mutant.nodes)
    flags = rng.random() < 0.25, rng.random() < 0.8, may_run_long
    return Case(story, model.SerializeToString(), feeds, *flags)


def _between_guards(value, at_start):
    is_plain = isinstance(value, np.ndarray) and value.dtype != object
    return guarded(value, at_end=not at_start) if is_plain else value


def _converted(model):
    """None if ONNX Runtime cannot write this model as an `.ort` file. Some models crash it."""
    with tempfile.TemporaryDirectory() as folder:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        options.optimized_model_filepath = f"{folder}/model.ort"
        if (child := os.fork()) == 0:
            with suppress(Exception):
                onnxruntime.InferenceSession(model.SerializeToString(), options)
                os._exit(0)
            os._exit(1)
        _, status = os.waitpid(child, 0)
        return None if status else Path(options.optimized_model_filepath).read_bytes()


def _compiled(model):
    """None if the model needs a feed to compile, or cannot be stored."""
    from onnxjit.builder import Builder
    from onnxjit.runtime.variant import NeedsFeed
    from onnxjit.source import Source

    with suppress(onnxjit.Error, NeedsFeed):
        builder = Builder(Source(model.SerializeToString()), onnxjit.SessionOptions())
        builds, file = [builder.build(None)], io.BytesIO()
        program_file.write(file, builder.signature, builds)
        return file.getvalue()
    return None


def _forged(rng, content):
    header = struct.Struct("<8sIIQQ")
    magic, version, _, offset, _ = header.unpack_from(content)
    text = json.dumps(mutations.altered_json(rng, json.loads(content[offset:]))).encode()
    start = header.pack(magic, version, zlib.crc32(text), offset, len(text))
    return start + content[header.size : offset] + text
