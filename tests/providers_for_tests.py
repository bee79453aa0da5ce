"""Providers whose engines are ONNX Runtime sessions, and which are installed like any others."""

import sys
from collections import Counter
from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime

import onnxjit
from onnxjit.providers.interface import Device, Engine, Provider

CPU = "CPUExecutionProvider"
EAGER = {"min_operations_per_byte": 0}
events = Counter()


class PeerEngine(Engine):
    def __init__(self, subgraph):
        model = onnx.load_from_string(subgraph.onnx)
        onnx.checker.check_model(model, full_check=True)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        self.session = onnxruntime.InferenceSession(subgraph.onnx, options)
        self.names = [port.name for port in subgraph.inputs]

    def run(self, inputs):
        events["runs"] += 1
        return self.session.run(None, dict(zip(self.names, inputs, strict=True)))


class Host(Provider):
    """`declines` lists operators and nodes."""

    option_prefix = "test_"

    def __init__(self, settings):
        self.declines = settings.text("declines").split(",")

    def decline(self, subgraph):
        listed = (
            n for n in subgraph.nodes if n.op_type in self.declines or n.name in self.declines
        )
        return {node.name: "it is listed" for node in listed}

    def compile(self, subgraph):
        events["builds"] += 1
        return PeerEngine(subgraph)


@dataclass
class Remote:
    hidden: np.ndarray
    shape: tuple


class RemoteMemory(Device):
    def upload(self, array):
        events["uploads"] += 1
        return Remote(array, array.shape)

    def download(self, array):
        events["downloads"] += 1
        return array.hidden


class RemoteEngine(PeerEngine):
    def run(self, inputs):
        return [Remote(y, y.shape) for y in super().run([x.hidden for x in inputs])]


class Accelerator(Host):
    device = RemoteMemory()
    avoids_data_dependent_shapes = True

    def compile(self, subgraph):
        return RemoteEngine(subgraph)


class Scripted(Host):
    """Tests patch it."""


def install(folder, monkeypatch):
    info = folder / "providers_for_tests-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: providers_for_tests\nVersion: 1\n")
    lines = (f"{name} = {__name__}:{name}" for name in ("Host", "Accelerator", "Scripted"))
    (info / "entry_points.txt").write_text("\n".join(["[onnxjit.providers]", *lines]))
    monkeypatch.setattr(sys, "path", [*sys.path, str(folder)])


def open_with(model, *providers, options=None):
    return onnxjit.InferenceSession(model.SerializeToString(), options, providers=list(providers))


def placement(session):
    """Each partition's provider and operators, and then the CPU's."""
    info = session.get_provider_graph_assignment_info()
    return [(each.ep_name, " ".join(n.op_type for n in each.get_nodes())) for each in info]


def reasons(session):
    return {n.name: n.reason for n in session.get_provider_graph_assignment_info()[-1].get_nodes()}
