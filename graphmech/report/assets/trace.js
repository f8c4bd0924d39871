// The trace explorer. All text goes in through textContent, so no label can become markup.
"use strict";

const data = JSON.parse(document.getElementById("data").textContent);
const nodeById = new Map(data.nodes.map((node) => [node.id, node]));
const circuit = document.getElementById("circuit");
const slider = document.getElementById("threshold");
const MAX_LINKS = 600;
const ROW = 62, SLOT = 8, PER_STACK = 7, LEFT = 48, TOP = 4;

function add(parent, tag, attributes = {}, text = null) {
  const child = document.createElementNS(parent.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) child.setAttribute(name, value);
  if (text !== null) child.textContent = text;
  return parent.appendChild(child);
}

const signed = (value) => (value > 0 ? "+" : "") + value.toFixed(Math.abs(value) < 0.1 ? 3 : 2);
const edgeOf = (node) => data.tokens[node.position].edge;
const isEvidence = (edge) => edge !== null && data.graph.edges[edge].evidence;
const where = (position) => `“${data.tokens[position].text}” (${position})`;

// Hovering: everything that belongs to a listed edge lights up together, in both pictures.

const partsOfEdge = data.graph.edges.map(() => []);

function belongsTo(edge, element) {
  if (edge === null) return;
  partsOfEdge[edge].push(element);
  element.dataset.edge = edge;
  for (const [event, on] of [["mouseenter", true], ["mouseleave", false]]) {
    element.addEventListener(event, () => partsOfEdge[edge].forEach((part) => part.classList.toggle("lit", on)));
  }
}

// The circuit: tokens across, layers up.

function placeNodes() {
  const cells = data.tokens.map(() => data.rows.map(() => []));
  for (const node of data.nodes) cells[node.position][node.row].push(node);
  let left = LEFT;
  data.tokens.forEach((token, position) => {
    const stacks = Math.max(...cells[position].map((cell) => Math.ceil(cell.length / PER_STACK)));
    token.left = left;
    token.width = Math.max(data.tokens.length < 50 ? 20 : 10, stacks * SLOT + 2);
    left += token.width;
    cells[position].forEach((cell, row) => {
      cell.sort((a, b) => b.influence - a.influence);
      const across = Math.ceil(cell.length / PER_STACK);
      cell.forEach((node, rank) => {
        const level = Math.floor(rank / across); // the strongest sit on the row's line
        node.x = token.left + token.width / 2 + ((rank % across) - (across - 1) / 2) * SLOT;
        node.y = rowLine(row) + Math.ceil(level / 2) * (level % 2 ? -SLOT : SLOT);
      });
    });
  });
  return left + 6;
}

function rowLine(row) {
  return TOP + (data.rows.length - row - 0.5) * ROW;
}

function drawTokens(width) {
  const base = rowLine(0) + 20;
  const height = base + 10 + 7 * Math.max(...data.tokens.map((token) => token.text.length));
  circuit.setAttribute("viewBox", `0 0 ${width} ${height}`);
  circuit.style.minWidth = `${0.62 * width}px`;
  for (const token of data.tokens) {
    const marked = isEvidence(token.edge) ? " evidence" : "";
    const box = { class: `column${marked}`, x: token.left, y: 0, width: token.width, height };
    belongsTo(token.edge, add(circuit, "rect", box));
    const x = token.left + token.width / 2;
    const placing = token.text.length * 7 <= token.width
      ? { x, y: base + 6, "text-anchor": "middle" }
      : { transform: `translate(${x + 4} ${base - 4}) rotate(-90)`, "text-anchor": "end" };
    add(circuit, "text", { class: `token${marked}`, ...placing }, token.text);
  }
  data.rows.forEach((name, row) => {
    add(circuit, "line", { class: "rule", x1: LEFT, x2: width, y1: rowLine(row), y2: rowLine(row) });
    add(circuit, "text", { x: LEFT - 6, y: rowLine(row) + 4, "text-anchor": "end" }, name);
  });
}

function drawLinks() {
  for (const link of data.links) {
    const from = nodeById.get(link.source), to = nodeById.get(link.target);
    const strength = Math.sqrt(link.score / data.links[0].score);
    link.element = add(circuit, "line", {
      class: `link ${link.weight > 0 ? "positive" : "negative"}`,
      x1: from.x, y1: from.y, x2: to.x, y2: to.y,
      "stroke-width": 0.4 + 2.6 * strength, opacity: 0.08 + 0.75 * strength,
    });
    belongsTo(edgeOf(from), link.element);
  }
}

function drawNodes() {
  const most = Math.max(...data.nodes.map((node) => node.influence), 1e-12);
  for (const node of data.nodes) {
    const r = 2.2 + 3 * Math.sqrt(node.kind === "logit" ? node.activation : node.influence / most);
    const { x, y } = node;
    const common = { class: `node ${node.kind}`, tabindex: 0, role: "button", "data-node": node.id };
    if (node.kind === "feature") node.element = add(circuit, "circle", { ...common, cx: x, cy: y, r });
    else if (node.kind === "error") node.element = add(circuit, "path", { ...common, d: `M${x - r - 1} ${y}L${x} ${y - r - 1}L${x + r + 1} ${y}L${x} ${y + r + 1}Z` });
    else node.element = add(circuit, "rect", { ...common, x: x - r, y: y - r, width: 2 * r, height: 2 * r });
    add(node.element, "title", {}, node.name);
    node.element.addEventListener("click", () => select(node));
    node.element.addEventListener("keydown", (event) => event.key === "Enter" && select(node));
    belongsTo(edgeOf(node), node.element);
  }
}

let selected = null;

function refresh() {
  const threshold = Number(slider.value);
  const touching = (link) => selected !== null && (link.source === selected.id || link.target === selected.id);
  const near = new Set(data.links.filter(touching).flatMap((link) => [link.source, link.target]));
  let nodes = 0;
  for (const node of data.nodes) {
    const fixed = node.kind === "embedding" || node.kind === "logit";
    node.kept = fixed || node.neededFrom < threshold;
    nodes += node.kept && !fixed;
    node.element.classList.toggle("hidden", !node.kept && !near.has(node.id));
    node.element.classList.toggle("selected", node === selected);
  }
  const between = data.links.filter((link) => nodeById.get(link.source).kept && nodeById.get(link.target).kept);
  let wanted = data.edgeThreshold * between.reduce((sum, link) => sum + link.score, 0);
  const drawn = new Set();
  for (const link of between) { // strongest first
    if (wanted <= 0 || drawn.size === MAX_LINKS) break;
    drawn.add(link);
    wanted -= link.score;
  }
  for (const link of data.links) {
    link.element.classList.toggle("hidden", !drawn.has(link) && !touching(link));
    link.element.classList.toggle("touching", touching(link));
  }
  circuit.classList.toggle("focused", selected !== null);
  document.getElementById("shown").textContent = `${threshold.toFixed(2)}, ${nodes} nodes`;
}

// The prompt's graph.

function drawGraph() {
  const svg = document.getElementById("graph"), { nodes, edges, directed } = data.graph;
  const inside = nodes.every((node) => node.text.length <= 4);
  const spread = inside ? 128 : 104, radius = nodes.length > 16 ? 8 : inside ? 15 : 9;
  const at = new Map(nodes.map((node) => [node.id, [node.x * spread, -node.y * spread]]));
  const toward = ([x, y], [tx, ty], by) => {
    const length = Math.hypot(tx - x, ty - y) || 1;
    return [x + ((tx - x) * by) / length, y + ((ty - y) * by) / length];
  };
  const order = [...edges.keys()].sort((a, b) => edges[a].evidence - edges[b].evidence);
  for (const index of order) {
    const edge = edges[index], from = at.get(edge.from), to = at.get(edge.to);
    const bend = directed && edges.some((other) => other.from === edge.to && other.to === edge.from) ? 0.09 : 0;
    const via = [(from[0] + to[0]) / 2 - bend * (to[1] - from[1]), (from[1] + to[1]) / 2 + bend * (to[0] - from[0])];
    const point = toward(to, via, radius + 1), neck = toward(to, via, radius + (directed ? 10 : 1));
    const d = `M${toward(from, via, radius)}Q${via} ${neck}`;
    const group = add(svg, "g", { class: edge.evidence ? "edge evidence" : "edge" });
    add(group, "path", { class: "line", d });
    add(group, "path", { class: "grip", d });
    const [dx, dy] = [0.42 * (point[1] - neck[1]), 0.42 * (neck[0] - point[0])];
    add(group, "path", { class: "tip", d: `M${point}L${neck[0] + dx} ${neck[1] + dy}L${neck[0] - dx} ${neck[1] - dy}Z` });
    belongsTo(index, group);
  }
  for (const node of nodes) {
    const group = add(svg, "g", { class: node.asked ? "vertex asked" : "vertex", transform: `translate(${at.get(node.id)})` });
    add(group, "circle", { r: radius });
    add(group, "text", { y: inside ? 0 : node.y > 0 ? -17 : 17 }, node.text);
  }
}

// The panel for one node.

function select(node) {
  selected = node === selected ? null : node;
  showDetails(node);
  refresh();
}

function showDetails(node) {
  const panel = document.getElementById("details");
  panel.replaceChildren();
  const inputs = data.links.filter((link) => link.target === node.id).slice(0, 8);
  const outputs = data.links.filter((link) => link.source === node.id).slice(0, 5);
  showCard(add(panel, "div", { id: "card" }), node);
  const wiring = add(panel, "div", { id: "wiring" });
  showLinks(wiring, "Strongest inputs", inputs, "source");
  showLinks(wiring, "Strongest outputs", outputs, "target");
  showAttention(add(panel, "div", { id: "attention" }), node);
}

function showCard(parent, node) {
  add(parent, "h3", {}, node.name);
  const facts = [`At ${where(node.position)}`];
  if (node.kind === "feature") facts.push(`activation ${node.activation.toFixed(2)}`);
  if (node.kind !== "logit") facts.push(`influence ${node.influence.toFixed(4)}`);
  add(parent, "p", {}, `${facts.join(", ")}.`);
  if (node.kind === "error") add(parent, "p", { class: "quiet" }, "The part of this MLP's output that no feature explains.");
  const card = node.card;
  if (!card) return;
  const score = card.f1 === null ? "could not be scored on held-out examples"
    : `has F1 ${card.f1.toFixed(2)} on held-out examples (chance ${card.chance_f1.toFixed(2)})`;
  add(parent, "p", {}, `The label “${card.label}” ${score}. The feature fires on ${(100 * card.rate).toFixed(1)}% of tokens, most of all at the end of:`);
  const table = add(parent, "table");
  for (const [activation, text] of card.top) {
    const row = add(table, "tr");
    add(add(row, "td"), "code", {}, `… ${text}`);
    add(row, "td", { class: "figure" }, activation.toFixed(2));
  }
}

function addWeight(row, value) {
  add(row, "td", { class: `figure ${value > 0 ? "positive" : "negative"}` }, signed(value));
}

function showLinks(parent, title, links, end) {
  if (!links.length) return;
  add(parent, "h3", {}, title);
  const table = add(parent, "table");
  for (const link of links) {
    const other = nodeById.get(link[end]), row = add(table, "tr");
    add(add(row, "td"), "button", {}, other.name).addEventListener("click", () => select(other));
    add(row, "td", { class: "quiet" }, where(other.position));
    addWeight(row, link.weight);
  }
}

function showAttention(parent, node) {
  const side = (end) => end.name + (end.position === null ? "" : ` (${end.position})`);
  const carried = (end) => data.links.filter((link) => link.head && link[end] === node.id);
  const links = [...carried("target"), ...carried("source")].slice(0, 3);
  add(parent, "h3", {}, "Why attention looked there");
  if (!links.length) add(parent, "p", { class: "quiet" }, "None of its strongest edges crosses positions.");
  for (const key of new Set(links.map((link) => link.head))) {
    const look = data.heads[key];
    const loads = links.filter((link) => link.head === key).map((link) => {
      const [word, other] = link.target === node.id ? ["from", link.source] : ["to", link.target];
      return `${signed(link.carried)} of the ${signed(link.weight)} ${word} ${nodeById.get(other).name}`;
    });
    add(parent, "p", {}, `L${look.layer + 1} head ${look.head} carried ${loads.join(", and ")}. From ${where(look.query)} it gave `
      + `${where(look.key)} weight ${look.weight.toFixed(2)}. The largest query × key terms of that score, ${signed(look.score)}:`);
    const table = add(parent, "table");
    for (const term of look.terms) {
      const row = add(table, "tr");
      add(row, "td", {}, `${side(term.query)} × ${side(term.key)}`);
      addWeight(row, term.value);
    }
  }
}

// The summary: one box for each role and depth.

function drawSummary() {
  const svg = document.getElementById("summary"), { boxes, flows } = data.summary;
  const roles = ["other edges", "evidence edges", "query", "answer so far", "errors"]
    .filter((role) => boxes.some((box) => box.role === role));
  const WIDTH = 226, COLUMN = 250, TOPS = [330, 206, 82, 2];
  svg.setAttribute("viewBox", `0 0 ${Math.max(4, roles.length) * COLUMN} 362`);
  for (const box of boxes) {
    const column = box.role === "output" ? (roles.length - 1) / 2 : roles.indexOf(box.role);
    Object.assign(box, { x: Math.max(0, column) * COLUMN + 2, y: TOPS[box.depth], height: 26 + 15 * box.labels.length });
  }
  const most = Math.max(...flows.map((flow) => flow[2]));
  for (const [from, to, flow] of flows) {
    if (flow < 0.02 * most) continue;
    const a = boxes[from], b = boxes[to], [ax, bx] = [a.x + WIDTH / 2, b.x + WIDTH / 2];
    const d = a.depth === b.depth
      ? `M${ax} ${a.y}C${ax} ${a.y - 34} ${bx} ${b.y - 34} ${bx} ${b.y}`
      : `M${ax} ${a.y}C${ax} ${a.y - 36} ${bx} ${b.y + b.height + 36} ${bx} ${b.y + b.height}`;
    add(svg, "path", { class: "flow", d, "stroke-width": 0.6 + (9 * flow) / most });
  }
  for (const box of boxes) {
    const group = add(svg, "g", { class: box.role === "evidence edges" ? "box evidence" : "box", transform: `translate(${box.x} ${box.y})` });
    add(group, "rect", { width: WIDTH, height: box.height, rx: 5 });
    add(group, "title", {}, `${box.nodes.length} nodes`);
    const isOutput = box.role === "output";
    const more = box.nodes.length > 1 ? ` and ${box.nodes.length - 1} more` : "";
    add(group, "text", { class: "title", x: 8, y: 17 }, isOutput ? nodeById.get(box.nodes[0]).name + more : box.title);
    if (!isOutput) add(group, "text", { x: WIDTH - 8, y: 17, "text-anchor": "end" }, `${(100 * box.influence).toFixed(0)}%`);
    box.labels.forEach((label, line) => {
      add(group, "text", { class: "label", x: 8, y: 33 + 15 * line }, label.length > 35 ? `${label.slice(0, 34)}…` : label);
    });
  }
}

drawTokens(placeNodes());
drawLinks();
drawNodes();
drawGraph();
drawSummary();
slider.max = Math.max(0.06, Math.floor(data.maxThreshold * 100) / 100);
slider.value = data.threshold;
slider.addEventListener("input", refresh);
showDetails(data.nodes.find((node) => node.kind === "logit"));
refresh();
