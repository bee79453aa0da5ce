"""Models to serve, and ways to watch a process that serves them."""

import faulthandler
import os
import signal
import subprocess
import sys
import threading
import time
import traceback
import warnings

import numpy as np
import onnx
from models import floats, parse

import onnxjit

PATIENCE = 60
"""Seconds after which a process counts as hung."""
W = floats(64, 64) / 8
FOREVER = np.array(2**62)

hooks = []


@onnxjit.host_operator("services", "Visit")
def visit(x):
    for hook in hooks:
        hook()
    return x


def with_weights(text):
    model = parse(text, services=1) if "services." in text else parse(text)
    model.graph.initializer.append(onnx.numpy_helper.from_array(W, "w"))
    return model


def network(last="Identity"):
    """Rows enough make work for several threads. One row of `shift` fails a guard."""
    return with_weights(f"""m (float[n,64] x, float[k,64] shift) => (float[?,64] y) {{
        moved = Add(x, shift)
        product = MatMul(moved, w)
        active = Tanh(product)
        y = {last}(active)
    }}""")


def case(rows, shifts=None):
    x, shift = floats(rows, 64), floats(shifts or rows, 64)
    product = np.einsum("ik,kj", x + shift, W)  # BLAS would start threads
    return {"x": x, "shift": shift}, np.tanh(product)


def is_right(session, rows=1000, shifts=None):
    feed, want = case(rows, shifts)
    return np.allclose(session.run(None, feed)[0], want, atol=1e-4)


def loops(last="Tanh"):
    """Two independent loops, which are two streams. `m` and `n` are their trips."""
    body = f"""<body = b (int64 i, bool c, float[r,64] s) => (bool d, float[r,64] t) {{
        d = Identity(c)
        product = MatMul(s, w)
        t = {last}(product)
    }}>"""
    return with_weights(f"""m (float[r,64] x, int64 m, int64 n) => (float[r,64] y, float[r,64] z) {{
        y = Loop(m, , x) {body}
        z = Loop(n, , x) {body}
    }}""")


def trips(m, n, rows=2):
    return {"x": floats(rows, 64), "m": np.array(m), "n": np.array(n)}


def open_session(model, threads=3, **options):
    options = onnxjit.SessionOptions(intra_op_num_threads=threads, **options)
    return onnxjit.InferenceSession(model.SerializeToString(), options)


def thread_ids():
    return set(os.listdir("/proc/self/task"))


def settled_threads(count):
    """A thread that has been joined, as the compiler's are, may be listed a little longer."""
    for _ in range(1000):
        if len(thread_ids()) > count:
            time.sleep(0.01)
    return len(thread_ids()) == count


def in_background(function, *arguments):
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread


def in_child(function):
    """Call it in a forked process, where a hang or a crash only fails the test."""
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child = os.fork()
    if child == 0:
        try:
            signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            faulthandler.register(signal.SIGALRM, sys.__stderr__, chain=True)
            signal.alarm(PATIENCE)
            function()
            os._exit(0)
        except BaseException:
            traceback.print_exc()
            sys.stderr.flush()
        finally:
            os._exit(1)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status == 0, f"the child ended with {status}"


def run_python(*arguments):
    """What a new interpreter prints. It must end well, and complain of nothing."""
    command = [sys.executable, "-W", "ignore::DeprecationWarning", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=2 * PATIENCE)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout
