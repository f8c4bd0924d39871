// The paper's trace: tokens across, layers up.

const trace = data.trace;
const nodeById = new Map(trace.nodes.map((node) => [node.id, node]));
const traceSvg = byId("trace"), slider = byId("threshold");
const MAX_DRAWN = 600, FIRST_INPUTS = 5, FIRST_OUTPUTS = 3, MORE = 5;

// The selected node shows only the links that its card lists.
let listedLinks = [];

function refresh() {
  const threshold = Number(slider.value), focused = trace.nodes.includes(selected);
  const touching = new Set(focused ? listedLinks : []);
  const near = new Set([...touching].flatMap((link) => [link.source, link.target]));
  let count = 0;
  for (const node of trace.nodes) {
    const fixed = node.kind === "embedding" || node.kind === "logit";
    node.kept = fixed || node.neededFrom < threshold;
    count += node.kept && !fixed;
    node.element.classList.toggle("hidden", !node.kept && !near.has(node.id) && node !== selected);
    node.element.classList.toggle("selected", node === selected);
  }
  const between = trace.links.filter((link) => nodeById.get(link.source).kept && nodeById.get(link.target).kept);
  let wanted = trace.edgeThreshold * between.reduce((sum, link) => sum + link.score, 0);
  const drawn = new Set();
  for (const link of between) { // strongest first
    if (wanted <= 0 || drawn.size === MAX_DRAWN) break;
    drawn.add(link);
    wanted -= link.score;
  }
  for (const link of trace.links) {
    link.element.classList.toggle("hidden", !drawn.has(link) && !touching.has(link));
    link.element.classList.toggle("touching", touching.has(link));
  }
  traceSvg.classList.toggle("focused", focused);
  const score = trace.replacements[Math.round(100 * threshold)].toFixed(2);
  byId("shown").textContent = `${threshold.toFixed(2)}: ${count} node${count === 1 ? "" : "s"}, with a replacement score of ${score}.`;
}

function showNode(node, extra = 0) {
  const facts = [`At ${where(node.position)}`];
  if (node.kind === "feature") facts.push(`activation ${node.activation.toFixed(2)}`);
  if (node.kind !== "logit") facts.push(`influence ${node.influence.toFixed(4)}`);
  add(card, "p", {}, `${facts.join(", ")}.`);
  if (node.kind === "error") add(card, "p", { class: "quiet" }, "The part of this MLP's output that no feature explains.");
  if (node.card) addFeatureCard(card, node.card);
  const all = ["target", "source"].map((end) => trace.links.filter((link) => link[end] === node.id));
  const inputs = all[0].slice(0, FIRST_INPUTS + extra), outputs = all[1].slice(0, FIRST_OUTPUTS + extra);
  listedLinks = [...inputs, ...outputs];
  showLinks("inputs", inputs, "source");
  showLinks("outputs", outputs, "target");
  if (listedLinks.length < all.flat().length) {
    addButton(card, "Show more", () => refill(() => showNode(node, extra + MORE)), { class: "more" });
  }
  showAttention(node);
}

function showLinks(side, links, end) {
  if (!links.length) return;
  add(card, "h4", {}, `Strongest ${side} among this page's nodes`);
  const table = add(card, "table", { class: side });
  for (const link of links) {
    const other = nodeById.get(link[end]), row = add(table, "tr");
    addButton(add(row, "td"), other.name, () => openCard(other, showNode));
    add(row, "td", { class: "quiet" }, where(other.position));
    addWeight(row, link.weight);
  }
}

function showAttention(node) {
  const side = (end) => end.name + (end.position === null ? "" : ` (${end.position})`);
  const crossing = listedLinks.filter((link) => nodeById.get(link.source).position !== nodeById.get(link.target).position);
  const links = crossing.filter((link) => link.look).slice(0, 3), parent = add(card, "div", { id: "attention" });
  if (listedLinks.length) add(parent, "h4", {}, "Why attention looked there");
  if (listedLinks.length && !links.length) {
    add(parent, "p", { class: "quiet" }, crossing.length
      ? `Some of these edges cross positions. This page explains only the two strongest such inputs of the outputs and of its ${trace.explainedNodes} most influential nodes.`
      : "None of the edges listed here crosses positions.");
  }
  for (const key of new Set(links.map((link) => link.look))) {
    const look = trace.looks[key];
    const loads = links.filter((link) => link.look === key).map((link) => {
      const [word, other] = link.target === node.id ? ["from", link.source] : ["to", link.target];
      return `${signed(link.carried)} of the ${signed(link.weight)} ${word} ${nodeById.get(other).name}`;
    });
    add(parent, "p", {}, `Head ${look.layer + 1}.${look.head + 1} carried ${loads.join(", and ")}. From ${where(look.query)} it gave `
      + `${where(look.key)} weight ${look.weight.toFixed(2)}. The largest query × key terms of that score, ${signed(look.score)}:`);
    const table = add(parent, "table");
    for (const term of look.terms) {
      const row = add(table, "tr");
      add(row, "td", {}, `${side(term.query)} × ${side(term.key)}`);
      addWeight(row, term.value);
    }
  }
}

function startTrace() {
  attach(nodeById, "#trace", "node");
  attach(trace.links, "#trace", "link");
  const byInfluence = [...trace.nodes].sort((a, b) => (b.kind === "logit") - (a.kind === "logit") || b.influence - a.influence);
  const keepStop = selectable(traceSvg, byInfluence, showNode);
  const update = () => (refresh(), keepStop());
  slider.min = trace.least;
  slider.max = (trace.replacements.length - 1) / 100;
  slider.value = trace.threshold;
  slider.addEventListener("input", update);
  addEventListener("pageshow", update); // after Back, a browser may have put the slider elsewhere
  onSelection.push(update);
}
