import re
import runpy
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_the_list_of_operators_is_current():
    script = runpy.run_path(ROOT / "scripts/list_operators.py")
    written = script["PAGE"].read_text(encoding="utf-8")
    assert written == script["page"](), "run scripts/list_operators.py"


def test_the_examples_of_the_api_page_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    examples = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert examples
    exec("\n".join(examples), {"__name__": "examples"})
