"""Solving each region of a model, and rewriting those that gain."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from graphlib import TopologicalSorter

import onnx_ir as ir

from onnxjit.ops import registry
from onnxjit.optimize.editor import Editor
from onnxjit.optimize.layout import moves
from onnxjit.optimize.layout.problem import Layout, Orders, essence, total_cost
from onnxjit.optimize.layout.regions import Region, Survey, Wiring
from onnxjit.optimize.layout.solver import solve
from onnxjit.optimize.nodes import graph_of, operand


def ask_for_channels_last(editor: Editor, domains: Mapping[ir.Node, str]) -> None:
    """Move each node to a domain in which its first input and its result have channels last."""
    for node, domain in domains.items():
        site = editor.site(node)
        if site is None or len(node.outputs) > 1 or site.rank < 3:
            continue
        editor.import_domain(domain, editor.opsets[registry.ONNX])
        graph, space = graph_of(node), range(2, site.rank)
        x = editor.add(graph, "Transpose", operand(node), perm=[0, *space, 1])
        [y] = editor.copy(node, {0: x}, domain=domain)
        back = [0, site.rank - 1, *(axis - 1 for axis in space)]
        editor.replace(node.outputs[0], editor.add(graph, "Transpose", y, perm=back))


def arrange(editor: Editor) -> int:
    """Move as few bytes through Transposes as can be found. Returns how many regions changed."""
    changed = 0
    for region in Survey(editor).regions():
        nets = [wiring.net for wiring in region.wirings.values()]
        orders = solve(nets)
        if total_cost(nets, orders) < sum(w.present_cost for w in region.wirings.values()):
            _Rewrite(editor, region, orders).run()
            changed += 1
    return changed


class _Rewrite:
    def __init__(self, editor: Editor, region: Region, orders: Orders) -> None:
        self._editor, self._region, self._orders = editor, region, orders
        self._inputs: dict[tuple[ir.Node, int], ir.Value] = {}
        """What each reader is to read."""
        self._sizes: dict[ir.Value, ir.Value] = {}
        """What takes the place of each Shape and Size."""

    def run(self) -> None:
        region = self._region
        # Each node that moves, with those of them that it reads.
        moved: dict[ir.Node, list[ir.Node]] = {
            node: [] for node, (mover, _) in region.movers.items() if mover in self._orders
        }
        for wiring in region.wirings.values():
            if (producer := wiring.root.producer()) in moved:
                for reader, _ in wiring.readers:
                    moved.get(reader, []).append(producer)
            elif self._gains(wiring):
                self._supply(wiring, wiring.root)
        results = [
            value for node in TopologicalSorter(moved).static_order() for value in self._turn(node)
        ]
        for (node, position), value in self._inputs.items():
            if node not in moved:
                node.replace_input_with(position, value)
        for old, new in self._sizes.items():
            old.replace_all_uses_with(new)
        views = (view for wiring in region.wirings.values() for view in wiring.views)
        self._editor.prune([*views, *self._sizes, *self._sizes.values(), *results])

    def _gains(self, wiring: Wiring) -> bool:
        has_moved = any(terminal.mover in self._orders for terminal in wiring.net.terminals)
        return has_moved or wiring.net.cost(self._orders) < wiring.present_cost

    def _turn(self, node: ir.Node) -> list[ir.Value]:
        mover, roles = self._region.movers[node]
        positions = (n for n in range(len(node.inputs)) if (node, n) in self._inputs)
        inputs = {position: self._inputs[node, position] for position in positions}
        results = moves.turn(self._editor, node, roles, self._orders[mover], inputs)
        for old, new in zip(node.outputs, results, strict=True):
            self._supply(self._region.wirings[old], new)
        return results

    def _supply(self, wiring: Wiring, root: ir.Value) -> None:
        """Make each layout that the net's readers need, once."""
        editor, base = self._editor, wiring.source.needs(self._orders)
        readers: defaultdict[Layout, list[tuple[ir.Node, int]]] = defaultdict(list)
        for reader, terminal in wiring.readers.items():
            readers[terminal.needs(self._orders)].append(reader)
        made = {base: root}
        # Of layouts with one essence, one with the root's rank takes a Transpose and no more.
        for layout in sorted(readers, key=lambda layout: len(layout) != len(base)):
            kin = (other for other in readers if essence(other) == essence(layout))
            graph = self._home(wiring, (node for other in kin for node, _ in readers[other]))
            nearest = next((other for other in made if essence(other) == essence(layout)), base)
            if layout not in made:
                made[layout] = moves.convert(editor, graph, made[nearest], nearest, layout)
            self._inputs.update(dict.fromkeys(readers[layout], made[layout]))
        for node in wiring.measurers:
            seen = wiring.views[operand(node)]
            self._sizes[node.outputs[0]] = moves.measure(editor, node, root, base, seen)

    def _home(self, wiring: Wiring, readers: Iterable[ir.Node]) -> ir.Graph:
        """Where to convert for these readers: inside the branch that has them all, but no loop."""
        editor = self._editor
        home = graph_of(wiring.root)
        paths = [editor.enclosing(graph_of(node)) for node in readers]
        for graph, *others in list(zip(*paths, strict=False))[len(editor.enclosing(home)) :]:
            if editor.owners[graph].op_type != "If" or any(other is not graph for other in others):
                break
            home = graph
        return home
