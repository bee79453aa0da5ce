"""A report for the terminal. What repeats is said once, so that it stays short."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from onnxjit.explain.report import Plan, Report, Step

_MOST_ROWS = 24
_MOST_NAMES = 2
_LONGEST_NAME = 32

Row = Sequence[str | int | Text]


def render_text(report: Report, *, is_full: bool) -> Group:
    """With `is_full`, it names every step, node and buffer."""
    return Group(*_Writer(report, is_full).sections())


def _spell_bytes(nbytes: float) -> str:
    power = min(3, max(0, int(nbytes).bit_length() - 1) // 10)
    return f"{nbytes / 1024**power:,.1f} {'KMG'[power - 1]}iB" if power else f"{nbytes} B"


class _Writer:
    def __init__(self, report: Report, is_full: bool) -> None:
        self.report, self.is_full = report, is_full
        self.plans = list(report.plan.with_bodies())
        self.steps = [step for plan in self.plans for step in plan.steps]

    def sections(self) -> Iterator[RenderableType]:
        report = self.report
        yield _text(f"{report.model}, for {report.cpu}", "bold")
        yield from map(_text, report.notes)
        yield from self._table("Inputs", ["name", "type"], list(report.inputs.items()))
        yield from self._table("Partitions", ["provider", ">nodes", "reason"], self._partitions())
        if self.is_full or len(self.steps) <= _MOST_ROWS:
            for plan in self.plans:
                yield from self._each_step(plan)
        else:
            yield from self._like_steps()
        yield from self._declined_fusions()
        yield from self._listed("Declined rewrites", "reason", report.declined_rewrites)
        yield from self._listed("Guards", "assumption", report.guards)
        hosted = Counter(report.host_steps)
        yield from self._table(
            "Host steps", [">steps", "node"], [(n, s) for s, n in hosted.items()]
        )
        yield from self._streams()
        yield from self._memory()

    def _partitions(self) -> list[Row]:
        return [
            (partition.provider, count, reason)
            for partition in self.report.partitions
            for reason, count in Counter(why for _, why in partition.nodes).most_common()
        ]

    def _each_step(self, plan: Plan) -> Iterator[RenderableType]:
        rows = [
            (number, step.kind, self._nodes(step), step.result)
            for number, step in enumerate(plan.steps)
        ]
        title = "Steps" if plan is self.report.plan else f"Steps of {plan.title}"
        yield from self._table(title, [">step", "kernel", "nodes", "result"], rows)

    def _like_steps(self) -> Iterator[RenderableType]:
        alike = defaultdict(list)
        for step in self.steps:
            alike[step.kind, step.operators].append(step)
        total = _operations(self.steps) or 1
        rows = []
        for steps in sorted(alike.values(), key=lambda s: (-_operations(s), -len(s))):
            share = f"{_operations(steps) / total:.0%}" if _operations(steps) else ""
            rows.append((len(steps), steps[0].kind, share, steps[0].operators))
        headers = [">steps", "kernel", ">products", "fused operators"]
        yield from self._table(f"Steps: {len(self.steps):,}", headers, rows)

    def _declined_fusions(self) -> Iterator[RenderableType]:
        nodes = defaultdict(list)
        for step in self.steps:
            if step.reason:
                nodes[step.reason].append(_last_node(step))
        yield from self._listed("Declined fusions", "a kernel stores its result since", nodes)

    def _streams(self) -> Iterator[RenderableType]:
        rows = []
        for plan in self.plans:
            streams = defaultdict(list)
            for step in plan.steps:
                streams[step.stream].append(step)
            rows += [
                (plan.title, number, len(steps), sum(len(step.waits_for) for step in steps))
                for number, steps in sorted(streams.items())
                if len(streams) > 1
            ]
        yield from self._table("Streams", ["plan", ">stream", ">steps", ">waits"], rows, "one")

    def _memory(self) -> Iterator[RenderableType]:
        rows = [
            (
                plan.title,
                *map(
                    _spell_bytes,
                    (
                        plan.arena_bytes,
                        plan.peak_bytes,
                        sum(b.nbytes for b in plan.buffers if b.offset is not None),
                    ),
                ),
            )
            for plan in self.plans
            if plan.arena_bytes or plan is self.report.plan
        ]
        title = f"Memory, besides {_spell_bytes(self.report.weight_bytes)} of weights"
        yield from self._table(title, ["plan", ">arena", ">most alive", ">without reuse"], rows)
        for plan in self.plans if self.is_full else ():
            buffers = [
                (
                    b.kind,
                    b.nbytes,
                    "" if b.offset is None else b.offset,
                    f"{b.first_step}–{b.last_step}",
                    b.name,
                )
                for b in plan.buffers
            ]
            headers = ["kind", ">bytes", ">offset", ">steps", "name"]
            yield from self._table(f"Buffers of {plan.title}", headers, buffers)

    def _listed(
        self, title: str, header: str, nodes: Mapping[str, list[str]]
    ) -> Iterator[RenderableType]:
        ranked = sorted(nodes.items(), key=lambda item: -len(item[1]))
        rows = [(len(names), text, self._names(names)) for text, names in ranked]
        yield from self._table(title, [">times", header, "where"], rows)

    def _nodes(self, step: Step) -> Text:
        is_short = self.is_full or len(step.nodes) <= _MOST_ROWS
        return _lines(step.nodes) if is_short else self._names(step.nodes)

    def _names(self, names: list[str]) -> Text:
        names = list(dict.fromkeys(names))
        if not self.is_full:
            rest = len(names) - _MOST_NAMES
            names = [*map(_shortened, names[:_MOST_NAMES]), *[f"and {rest:,} more"] * (rest > 0)]
        return _lines(names)

    def _table(
        self, title: str, headers: Sequence[str], rows: Sequence[Row], empty: str = "none"
    ) -> Iterator[RenderableType]:
        """A header that starts with > stands on the right."""
        yield Text()
        yield _text(title if rows else f"{title}: {empty}", "bold")
        columns = (
            Column(h.lstrip(">"), justify="right" if h[0] == ">" else "left", overflow="fold")
            for h in headers
        )
        table = Table(*columns, box=None, header_style="dim", padding=(0, 0, 0, 2))
        shown = rows if self.is_full else rows[:_MOST_ROWS]
        for row in shown:
            table.add_row(*map(_cell, row))
        if rows:
            yield table
        if len(shown) < len(rows):
            yield _text(f"  and {len(rows) - len(shown):,} more, which --all lists", "dim")


def _operations(steps: Sequence[Step]) -> int:
    return sum(step.operations for step in steps)


def _last_node(step: Step) -> str:
    return step.nodes[-1] if step.nodes else "(copy)"


def _shortened(name: str) -> str:
    """The end of a node's name tells more than its start."""
    name = name.partition(" node ")[2][1:-1] or name
    return name if len(name) <= _LONGEST_NAME else f"…{name[1 - _LONGEST_NAME :]}"


def _lines(texts: Sequence[str]) -> Text:
    return Text("\n").join(map(_text, texts))


def _cell(value: str | int | Text) -> Text:
    return (
        value
        if isinstance(value, Text)
        else _text(value if isinstance(value, str) else f"{value:,}")
    )


def _text(text: str, style: str = "") -> Text:
    """Neither markup nor control characters in a model's names have any effect."""
    return Text("".join(c if c.isprintable() else repr(c)[1:-1] for c in text), style)
