"""A report as one HTML page that loads nothing."""

import json
from dataclasses import asdict
from importlib.resources import files
from string import Template

from onnxjit.explain.report import Report


def render_page(report: Report) -> str:
    """Names travel as JSON, in which no tag can start, and the script sets them only as text."""
    page, style, script = (
        files(__package__).joinpath(f"page.{suffix}").read_text(encoding="utf-8")
        for suffix in ("html", "css", "js")
    )
    data = json.dumps(asdict(report), separators=(",", ":")).replace("<", "\\u003c")
    return Template(page).substitute(style=style, script=script, report=data)
