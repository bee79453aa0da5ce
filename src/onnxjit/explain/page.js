"use strict";
// Names come from the model, so they only ever become text nodes.

const byId = (id) => document.getElementById(id);
const report = JSON.parse(byId("report").textContent);
const withBodies = (plan) => [plan, ...plan.steps.flatMap((s) => s.bodies.flatMap(withBodies))];
const plans = withBodies(report.plan);
const allSteps = plans.flatMap((plan) => plan.steps);

const COLORS = {
  Gemm: "#3b6fd4", Winograd: "#8150c9", Depthwise: "#b8479b", Attention: "#cf6218",
  Nest: "#1d8a74", Host: "#cc3b3b", Branch: "#997a12", Loop: "#997a12",
};
const ROW = parseFloat(getComputedStyle(document.body).getPropertyValue("--row"));
const WIDEST_GUTTER = 220;

let shown = report.plan;
let chosen = null;
/** For each step of the plan that is shown, the elements that stand for it. */
let marks = [];

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "onclick") element.onclick = value;
    else element.setAttribute(name, value);
  }
  for (const child of children.flat()) element.append(child);
  return element;
}
const html = (tag, attributes, ...children) =>
  fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS(byId("edges").namespaceURI, tag), attributes, children);
function replace(id, ...children) {
  byId(id).replaceChildren();
  fill(byId(id), {}, children);
}

const tint = (kind) => `--color: ${COLORS[kind] ?? "#6b7486"}`;
const chip = (kind) => html("span", { class: "chip", style: tint(kind) }, kind);
const list = (texts) => html("ul", {}, texts.map((text) => html("li", {}, text)));
const term = (name, value) => [html("dt", {}, name), html("dd", {}, value)];
const largest = (numbers) => numbers.reduce((a, b) => Math.max(a, b), 0);

function scaled(number, base, units) {
  let power = 0;
  while (power < units.length - 1 && number >= base ** (power + 1)) power++;
  return `${+(number / base ** power).toFixed(1)} ${units[power]}`;
}
const bytes = (n) => scaled(n, 1024, ["B", "KiB", "MiB", "GiB"]);
const operations = (n) => scaled(n, 1000, ["op", "kop", "Mop", "Gop"]);

/** A row for each step. An input comes just before its first reader, an output after its writer. */
function layOut(plan) {
  const rows = [], edges = [], writers = plan.buffers.map(() => []);
  const lastWriter = new Map(plan.steps.flatMap((step, n) => step.writes.map((b) => [b, n])));
  const connect = (b) => writers[b].forEach((from) => edges.push({ from, to: rows.length }));
  plan.steps.forEach((step, number) => {
    for (const b of step.reads.filter((b) => !writers[b].length)) {
      writers[b].push(rows.push({ buffer: plan.buffers[b] }) - 1);
    }
    step.reads.forEach(connect);
    const row = rows.push({ step, number }) - 1;
    for (const b of step.writes) {
      writers[b].push(row);
      if (plan.buffers[b].kind !== "output" || lastWriter.get(b) !== number) continue;
      connect(b);
      rows.push({ buffer: plan.buffers[b] });
    }
  });
  return { rows, edges };
}

/** Edges that skip rows run in a lane of their source's. Short ones get the inner lanes. */
function assignLanes(edges) {
  const ends = new Map(), lanes = new Map(), taken = [];
  for (const { from, to } of edges) if (to > from + 1) ends.set(from, to);
  for (const [from, to] of [...ends].sort((a, b) => a[1] - a[0] - (b[1] - b[0]))) {
    const free = taken.findIndex((spans) => spans.every(([a, b]) => b <= from || to <= a));
    const lane = free < 0 ? taken.push([]) - 1 : free;
    taken[lane].push([from, to]);
    lanes.set(from, lane + 1);
  }
  return lanes;
}

function drawGraph(plan) {
  const { rows, edges } = layOut(plan), lanes = assignLanes(edges);
  const count = largest([...lanes.values()]), gap = Math.min(13, WIDEST_GUTTER / count);
  const x = 22 + count * gap, y = (row) => (row + 0.5) * ROW, bend = 0.7 * ROW;
  const paths = edges.map(({ from, to }) => {
    const lane = x - 6 - gap * lanes.get(from), top = y(from), bottom = y(to);
    const detour = `Q${lane},${top} ${lane},${top + bend} V${bottom - bend} Q${lane},${bottom}`;
    const path = svg("path", { d: `M${x},${top} ${to > from + 1 ? detour : "L"} ${x},${bottom}` });
    for (const row of [from, to]) marks[rows[row].number]?.push(path);
    return path;
  });
  const dots = rows.map(({ step }, row) =>
    svg("circle", { cx: x, cy: y(row), r: step ? 5.5 : 4, style: tint(step?.kind) }));
  replace("edges", paths, dots);
  fill(byId("edges"), { width: x + 8, height: rows.length * ROW }, []);
  const most = largest(plan.steps.map((step) => step.operations)) || 1;
  const hasStreams = plan.steps.some((step) => step.stream);
  replace("rows", rows.map((row) => (row.step ? stepRow(row, most, hasStreams) : portRow(row))));
  byId("rows").style.setProperty("--gutter", `${x + 6}px`);
  byId("graph").scrollTop = 0;
}

function stepRow({ step, number }, mostOperations, hasStreams) {
  const name = (step.nodes.at(-1) ?? "").replace(/^.*? node .(.*).$/, "$1");
  const width = (100 * step.operations) / mostOperations;
  const row = html("div", { class: "row step", onclick: () => choose(number) },
    html("span", { class: "dim" }, number),
    chip(step.kind),
    html("span", {}, hasStreams ? html("span", { class: "dim" }, `stream ${step.stream} · `) : "",
      step.operators),
    html("span", { class: "name code dim" }, html("bdi", {}, name)),
    html("span", { class: "shape code" }, step.result),
    html("span", { class: "bar", style: `${tint(step.kind)}; width: ${width}%`,
      title: operations(step.operations) }));
  marks[number].unshift(row);
  return row;
}

function portRow({ buffer }) {
  return html("div", { class: "row port" }, html("span", {}), chip(buffer.kind),
    html("span", { class: "code" }, buffer.name), html("span", {}),
    html("span", { class: "shape code dim" }, bytes(buffer.nbytes)));
}

function drawTimeline(plan) {
  const { width, height } = byId("timeline").getBoundingClientRect();
  const count = Math.max(plan.steps.length, 1), top = Math.max(plan.arena_bytes, 1);
  const left = 64, floor = height - 20, pace = (width - left - 8) / count;
  const x = (step) => left + Math.min(step, count) * pace;
  const y = (offset) => floor - ((floor - 8) * offset) / top;
  const axes = (top < 4 ? [0, top] : [0, 1, 2, 3, 4].map((n) => (top * n) / 4)).flatMap((at) => [
    svg("line", { class: "grid", x1: left, x2: x(count), y1: y(at), y2: y(at) }),
    svg("text", { x: left - 6, y: y(at) + 4, "text-anchor": "end" }, bytes(at)),
  ]);
  const tick = [1, 2, 5, 10].map((n) => n * 10 ** Math.floor(Math.log10(Math.max(1, 40 / pace))))
    .find((steps) => steps * pace >= 40);
  for (let step = 0; step < count; step += tick) {
    axes.push(svg("text", { x: x(step + 0.5), y: height - 5, "text-anchor": "middle" }, step));
  }
  const alive = Array(count).fill(0);
  const boxes = plan.buffers.flatMap((buffer, index) => {
    const { offset, nbytes, first_step: first, last_step: last } = buffer;
    if (offset === null || first >= plan.steps.length) return [];
    if (buffer.kind === "in place") alive[first] -= nbytes;
    for (let step = first; step <= Math.min(last, count - 1); step++) alive[step] += nbytes;
    const tall = Math.max(y(offset) - y(offset + nbytes), 1.5);
    return svg("rect", {
      class: "buffer", style: tint(plan.steps[first].kind), onclick: () => choose(first),
      "data-buffer": index, x: x(first), width: x(last + 1) - x(first), y: y(offset) - tall,
      height: tall,
    }, svg("title", {}, `${bytes(nbytes)} at ${bytes(offset)}, steps ${first}–${last}`));
  });
  const stairs = alive.map((total, step) => `V${y(total)} H${x(step + 1)}`).join(" ");
  replace("timeline", axes, boxes, svg("path", { class: "alive", d: `M${left},${floor} ${stairs}` }),
    svg("rect", { id: "cursor", x: left, y: 8, height: floor - 8, width: Math.max(pace, 2),
      "data-pace": pace }));
  replace("arena", `${bytes(plan.arena_bytes)}. Each box is a buffer; they overlap where one is `
    + `written in place of another. The line is their sum, at most ${bytes(plan.peak_bytes)}.`);
}

function showPlan(plan, step = 0) {
  shown = plan;
  marks = plan.steps.map(() => []);
  byId("plans").selectedIndex = plans.indexOf(plan);
  drawGraph(plan);
  drawTimeline(plan);
  search();
  choose(step);
}

function choose(number) {
  const step = shown.steps[number];
  byId("details").hidden = !shown.steps.length;
  if (!step) return;
  chosen = number;
  for (const element of document.querySelectorAll(".chosen")) element.classList.remove("chosen");
  const boxes = [...step.reads, ...step.writes]
    .map((b) => document.querySelector(`[data-buffer="${b}"]`));
  for (const element of [...marks[number], ...boxes]) element?.classList.add("chosen");
  marks[number][0].scrollIntoView({ block: "nearest" });
  byId("cursor").style.transform = `translateX(${number * byId("cursor").dataset.pace}px)`;
  showDetails(step, number);
}

function showDetails(step, number) {
  const link = (n) => html("button", { onclick: () => choose(n) }, `step ${n}`);
  const touching = (side, buffers) => shown.steps.flatMap((other, n) =>
    other[side].some((b) => buffers.includes(b)) ? [link(n)] : []);
  const stored = step.writes.map((b) => shown.buffers[b])
    .map((b) => html("p", {}, `${bytes(b.nbytes)}, ${b.kind}, until step ${b.last_step}`));
  const facts = {
    Result: step.result,
    Stored: stored,
    Since: step.reason,
    Products: step.operations ? operations(step.operations) : "",
    Weights: step.weight_bytes ? bytes(step.weight_bytes) : "",
    Stream: shown.steps.some((other) => other.stream) ? `${step.stream}` : "",
    "Waits for": step.waits_for.map(link),
    Reads: touching("writes", step.reads),
    "Read by": touching("reads", step.writes),
    Runs: step.bodies.map((body) => html("button", { onclick: () => showPlan(body) }, body.title)),
  };
  const known = Object.entries(facts).filter(([, value]) => value.length);
  replace("details", html("h2", {}, `Step ${number} `, chip(step.kind)),
    html("dl", {}, known.flatMap(([name, value]) => term(name, value))),
    html("h2", {}, "Nodes"), list(step.nodes));
}

/** Fades the steps that do not match, and gives the plan and number of those that do. */
function search() {
  const query = byId("search").value.toLowerCase();
  const matches = (step) => [step.kind, step.operators, step.reason, ...step.nodes]
    .some((text) => text.toLowerCase().includes(query));
  shown.steps.forEach((step, n) => marks[n][0].classList.toggle("faded", !matches(step)));
  const found = plans.flatMap((p) => p.steps.flatMap((step, n) => (matches(step) ? [[p, n]] : [])));
  replace("matches", query ? `${found.length} found. Enter shows the next.` : "");
  return found;
}

function showNextMatch() {
  const found = search(), here = plans.indexOf(shown);
  const isLater = ([plan, n]) => (plan === shown ? n > chosen : plans.indexOf(plan) > here);
  if (found.length) showPlan(...(found.find(isLater) ?? found[0]));
}

function grouped(pairs) {
  const groups = new Map();
  for (const [key, value] of pairs) (groups.get(key) ?? groups.set(key, []).get(key)).push(value);
  return [...groups];
}

function section(title, groups) {
  const entries = groups.sort((a, b) => b[1].length - a[1].length).map(([label, items]) =>
    html("details", {},
      html("summary", {}, label, html("span", { class: "dim" }, `\u00a0×${items.length}`)),
      list(items)));
  return [html("h2", {}, title, entries.length ? "" : html("span", { class: "dim" }, "none")),
    ...entries];
}

function showOverview() {
  const placed = report.partitions.flatMap(({ provider, nodes }) =>
    nodes.map(([node, reason]) => [`${provider}: ${reason}`, node]));
  const ended = allSteps.filter((step) => step.reason).map((s) => [s.reason, s.nodes.at(-1)]);
  const figures = {
    Nodes: placed.length.toLocaleString("en"),
    Steps: allSteps.length.toLocaleString("en"),
    Streams: largest(allSteps.map((step) => step.stream)) + 1,
    Weights: bytes(report.weight_bytes),
    Arenas: bytes(plans.reduce((total, plan) => total + plan.arena_bytes, 0)),
  };
  document.title = `${report.model} – onnxjit explain`;
  replace("model", report.model);
  replace("subtitle", [`For ${report.cpu}.`, ...report.notes].join(" "));
  replace("figures", Object.entries(figures).map((figure) => html("div", {}, term(...figure))));
  replace("legend", [...new Set(allSteps.map((step) => step.kind))].map(chip));
  replace("plans", plans.map((plan) => html("option", {}, `${plan.title} (${plan.steps.length})`)));
  byId("plans").hidden = plans.length === 1;
  replace("overview",
    section("Partitions", grouped(placed)),
    section("Declined fusions", grouped(ended)),
    section("Declined rewrites", Object.entries(report.declined_rewrites)),
    section("Guards", Object.entries(report.guards)),
    section("Host steps", grouped(report.host_steps.map((n) => [n.split(" node ")[0], n]))),
    html("h2", {}, "Inputs"), list(Object.entries(report.inputs).map((pair) => pair.join(": "))));
}

byId("plans").onchange = (event) => showPlan(plans[event.target.selectedIndex]);
byId("search").oninput = search;
window.onresize = () => showPlan(shown, chosen);
document.onkeydown = ({ key, target }) => {
  if (key === "Enter" && target === byId("search")) showNextMatch();
  const move = target === byId("plans") ? 0 : { ArrowDown: 1, ArrowUp: -1 }[key];
  if (move) choose(chosen + move);
  return !move;
};
showOverview();
// A model that only chooses between branches does its work in the longest of them.
showPlan(plans.reduce((a, b) => (b.steps.length > 2 * a.steps.length ? b : a)));
