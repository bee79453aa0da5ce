"""Turn the results of race.py into the tables of a Markdown page, and a chart.

The tables of RESULTS/NAME.json replace what lies between the page's lines `<!-- begin NAME -->`
and `<!-- end NAME -->`. A page that lacks them gets them at its end. The first file is charted.
"""

import argparse
import json
import math
import re
import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import catalog
from chart import bar_chart

DOCS = Path(__file__).parents[1] / "docs"
ENGINES = {"onnxjit": "onnxjit", "onnxruntime": "ONNX Runtime", "openvino": "OpenVINO"}
PEERS = list(ENGINES)[1:]

Row = dict[str, Any]


def by_family(rows: Sequence[Row]) -> dict[str, list[Row]]:
    """In the catalog's order, with models that it does not know at the end."""
    order = {name: number for number, name in enumerate(catalog.MODELS)}
    families: dict[str, list[Row]] = {}
    for row in sorted(rows, key=lambda row: order.get(row["model"], len(order))):
        _, family = catalog.MODELS.get(row["model"], ("", "Others"))
        families.setdefault(family, []).append(row)
    return families


def case_name(row: Row) -> str:
    return f"{row['model'].removesuffix('_sizes')} {row['feed']}"


def speedup_over(peer: str, row: Row) -> float | None:
    ms = row["ms"]
    return ms[peer] / ms["onnxjit"] if peer in ms and "onnxjit" in ms else None


def mean(speedups: Iterable[float | None]) -> float | None:
    known = [speedup for speedup in speedups if speedup]
    return statistics.geometric_mean(known) if known else None


def means_table(rows: Sequence[Row]) -> str:
    peers = (f"Over {ENGINES[peer]}" for peer in PEERS)
    lines = [
        [
            family,
            str(sum(bool(row["speedup"]) for row in members)),
            *(_ratio(mean(speedup_over(peer, row) for row in members)) for peer in PEERS),
            _ratio(mean(row["speedup"] for row in members)),
        ]
        for family, members in {**by_family(rows), "**All**": rows}.items()
    ]
    return _table(["Geometric mean of speedups", "Cases", *peers, "Over the faster"], lines)


def cases_table(rows: Sequence[Row]) -> str:
    lines = [
        [
            case_name(row),
            *(_time(engine, row) for engine in ENGINES),
            _ratio(row["speedup"]),
            f"{row['errors']['onnxjit']:.0e}" if row["errors"].get("onnxjit") else _exact(row),
        ]
        for members in by_family(rows).values()
        for row in members
    ]
    times = (f"{name}, ms" for name in ENGINES.values())
    return _table(["Case", *times, "Speedup", "Difference"], lines)


def setting(results: dict[str, Any]) -> str:
    threads = f"{results['threads']} thread{'s' * (results['threads'] > 1)}"
    return f"{results['cpu']} ({results['target']}), {threads}, {results['precision']}"


def section(results: dict[str, Any]) -> str:
    versions = (f"{ENGINES.get(name, name)} {v}" for name, v in results["versions"].items())
    conditions = f"{setting(results)}, {results['system']}.\n{', '.join(versions)}."
    return "\n\n".join([conditions, means_table(results["cases"]), cases_table(results["cases"])])


def with_section(page: str, name: str, text: str) -> str:
    begin, end = f"<!-- begin {name} -->", f"<!-- end {name} -->"
    marked = f"{begin}\n{text}\n{end}"
    old = re.compile(f"{re.escape(begin)}.*?{re.escape(end)}", re.DOTALL)
    return old.sub(lambda _: marked, page) if old.search(page) else f"{page}\n{marked}\n"


def chart(results: dict[str, Any]) -> str:
    rows = [row for row in results["cases"] if row["speedup"]]
    groups = {
        family: [(case_name(row), row["speedup"]) for row in members]
        for family, members in by_family(rows).items()
    }
    title = "onnxjit's speed over the faster of ONNX Runtime and OpenVINO"
    overall = _ratio(mean(row["speedup"] for row in rows))
    return bar_chart(title, f"Geometric mean {overall}. {setting(results)}.", groups)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", metavar="RESULTS/NAME.json", type=Path, nargs="+")
    parser.add_argument("--page", type=Path, default=DOCS / "performance.md")
    parser.add_argument("--chart", type=Path, default=DOCS / "speed.svg")
    args = parser.parse_args()
    all_results = {path.stem: json.loads(path.read_text()) for path in args.results}
    page = args.page.read_text("utf-8") if args.page.exists() else "# Performance\n"
    for name, results in all_results.items():
        page = with_section(page, name, section(results))
    args.page.write_text(page, "utf-8")
    args.chart.write_text(chart(all_results[args.results[0].stem]), "utf-8")


def _table(headings: Sequence[str], lines: Sequence[Sequence[str]]) -> str:
    rule = ["---", *["--:"] * (len(headings) - 1)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (headings, rule, *lines))


def _time(engine: str, row: Row) -> str:
    """Three significant digits, or why there are none."""
    if engine in row["faults"]:
        return "differs" if row["faults"][engine].startswith("off by") else "fails"
    ms = row["ms"].get(engine)
    return "–" if ms is None else f"{ms:.{max(2 - math.floor(math.log10(ms)), 0)}f}"


def _exact(row: Row) -> str:
    return "0" if "onnxjit" in row["errors"] else "–"


def _ratio(speedup: float | None) -> str:
    return f"{speedup:.2f}×" if speedup else "–"


if __name__ == "__main__":
    main()
