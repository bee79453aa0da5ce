import ast
import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
from models import floats, parse

import catalog

BENCHMARKS = Path(catalog.__file__).parent


def script(name, *arguments):
    command = [sys.executable, BENCHMARKS / name, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def add_model(folder, body):
    (folder / "feeds").mkdir(parents=True)
    onnx.save(parse(f"m (float[n,3] x) => (float[n,3] y) {{ {body} }}"), folder / "model.onnx")
    for rows in (10, 2):
        np.savez(folder / f"feeds/rows{rows}.npz", x=floats(rows, 3))


def test_every_model_of_the_catalog_has_a_recipe():
    recipes = [
        node.name
        for path in BENCHMARKS.glob("recipes/*.py")
        for node in ast.parse(path.read_text("utf-8")).body
        if "recipe" in map(ast.unparse, getattr(node, "decorator_list", []))
    ]
    assert sorted(recipes) == sorted(catalog.MODELS) == sorted(catalog.expand(list(catalog.GROUPS)))


def test_a_race_times_right_answers_and_fails_on_wrong_ones(tmp_path):
    add_model(tmp_path / "exact", "y = Softmax(x)")
    add_model(tmp_path / "noise", "y = RandomNormalLike(x)")
    options = "--no-openvino", "--threads=1", "--rounds=1", "--json", tmp_path / "results.json"
    finished = script("race.py", tmp_path, *options)
    assert (finished.returncode, finished.stderr) == (1, "")
    assert "2 of 4 right" in finished.stdout

    results = json.loads((tmp_path / "results.json").read_text())
    assert (results["threads"], results["precision"]) == (1, "f32")
    assert {"onnxjit", "onnxruntime"} <= results["versions"].keys()
    exact, _, noise, _ = results["cases"]
    assert exact["feed"] == "rows2"
    assert exact["speedup"] == pytest.approx(exact["ms"]["onnxruntime"] / exact["ms"]["onnxjit"])
    assert noise["speedup"] is None
    assert noise["faults"]["onnxjit"].startswith("off by")


def test_a_race_names_the_models_that_are_not_built(tmp_path):
    assert "lacks bert: run build.py" in script("race.py", tmp_path, "bert").stderr


def test_a_report_rewrites_only_its_part_of_the_page(tmp_path):
    def case(model, speedup, faults, **ms):
        row = {"model": model, "feed": "b1", "ms": ms, "speedup": speedup, "faults": faults}
        return row | {"errors": {"onnxjit": 2e-6}}

    results = {"cpu": "A & B", "target": "haswell", "system": "Linux", "versions": {"numpy": "2"}}
    results |= {"threads": 2, "precision": "f32"}
    results["cases"] = [
        case("gbdt", 8, {"openvino": "no trees"}, onnxjit=0.002, onnxruntime=0.016),
        case("bert", 0.5, {}, onnxjit=120, onnxruntime=240, openvino=60),
    ]
    page, chart, path = (tmp_path / name for name in ("page.md", "chart.svg", "two.json"))
    path.write_text(json.dumps(results))
    page.write_text("Before\n<!-- begin two -->\nstale\n<!-- end two -->\nAfter\n")
    assert script("report.py", path, "--page", page, "--chart", chart).stderr == ""

    lines = page.read_text("utf-8").splitlines()
    assert (lines[0], lines[-1], "stale" in lines) == ("Before", "After", False)
    assert "| **All** | 2 | 4.00× | 0.50× | 2.00× |" in lines
    assert lines[-4:-2] == [
        "| bert b1 | 120 | 240 | 60.0 | 0.50× | 2e-06 |",
        "| gbdt b1 | 0.00200 | 0.0160 | fails | 8.00× | 2e-06 |",
    ]
    assert {"bert b1", "0.50×", "gbdt b1", "8.00×"} <= set(
        ElementTree.parse(chart).getroot().itertext()
    )
