"""Real packages, unchanged, give the same results on onnxjit as on ONNX Runtime."""

import runpy
from pathlib import Path

import pytest

import client_jobs

# By its path, since this folder has the same name.
BENCHMARK = runpy.run_path(Path(client_jobs.__file__).with_name("clients.py"))


@pytest.fixture
def results_of(tmp_path):
    def results_of(name):
        ours, theirs = (
            BENCHMARK["run_job"](name, engine, tmp_path)["results"]
            for engine in ("onnxjit", "onnxruntime")
        )
        assert BENCHMARK["difference"](ours, theirs) < 1e-4
        return ours

    return results_of


def test_magika_knows_python_files(results_of):
    labels = [label for label, _ in results_of("magika")]
    assert labels.count("python") >= 28


def test_rapidocr_reads_an_image(results_of):
    lines = [text for text, _, _ in results_of("rapidocr")]
    assert len(lines) == len(client_jobs.SENTENCES)
    assert "Invoice 2041" in lines[1]
