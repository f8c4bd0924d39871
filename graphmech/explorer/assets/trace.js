// The tab of the attribution graph. `data.trace` comes from trace_view.py.
//
// The picture holds all of the page's nodes and links, and this script hides some of them. The slider sets
// a threshold, and a node is kept if the threshold is above its `neededFrom`. A selected node also shows
// the links that its card lists.
//
// Some links have a `look`. That is the id, in `trace.looks`, of the attention that carried most of the
// link: one head, from one query position to one key position.

const MAX_DRAWN_LINKS = 600;
const INPUTS_AT_FIRST = 5;
const OUTPUTS_AT_FIRST = 3;
const LINKS_PER_SHOW_MORE = 5;
const MAX_EXPLAINED_LINKS = 3;

const trace = data.trace;
const tracePicture = byId("trace");
const slider = byId("threshold");
const nodeById = new Map(trace.nodes.map((node) => [node.id, node]));

/** The links that the card of the last selected node lists. */
let linksOnCard = [];

function startTrace() {
  attachElements(nodeById, tracePicture, "node");
  attachElements(trace.links, tracePicture, "link");

  // The Tab key lands on the first of these.
  const byInfluence = [...trace.nodes].sort((first, second) => second.influence - first.influence);
  const logits = byInfluence.filter((node) => node.kind === "logit");
  const others = byInfluence.filter((node) => node.kind !== "logit");
  const items = [...logits, ...others];
  makeSelectable(tracePicture, items, fillNodeCard);

  function update() {
    updateTracePicture();
    keepTabStopVisible(items);
  }

  slider.min = trace.least;
  slider.max = (trace.replacements.length - 1) / 100; // there is one score for each percent
  slider.value = trace.threshold;
  slider.addEventListener("input", update);
  addEventListener("pageshow", update); // after Back, a browser may have put the slider elsewhere
  selectionListeners.push(update);
}

function isAlwaysDrawn(node) {
  return node.kind === "embedding" || node.kind === "logit";
}

/** Shows the nodes and links that the slider and the selection call for, and hides the others. */
function updateTracePicture() {
  const threshold = Number(slider.value);
  const keptNodes = trace.nodes.filter((node) => isAlwaysDrawn(node) || node.neededFrom < threshold);
  const keptIds = new Set(keptNodes.map((node) => node.id));

  const isNodeSelected = trace.nodes.includes(selectedItem);
  const selectedLinks = new Set(isNodeSelected ? linksOnCard : []);
  const neighbourIds = new Set([...selectedLinks].flatMap((link) => [link.source, link.target]));
  tracePicture.classList.toggle("focused", isNodeSelected);

  for (const node of trace.nodes) {
    const isShown = keptIds.has(node.id) || neighbourIds.has(node.id) || node === selectedItem;
    node.element.classList.toggle("hidden", !isShown);
    node.element.classList.toggle("selected", node === selectedItem);
  }
  const keptLinks = strongestLinksAmong(keptIds);
  for (const link of trace.links) {
    const isShown = keptLinks.has(link) || selectedLinks.has(link);
    link.element.classList.toggle("hidden", !isShown);
    link.element.classList.toggle("touching", selectedLinks.has(link));
  }

  const count = keptNodes.filter((node) => !isAlwaysDrawn(node)).length;
  const nodes = count === 1 ? "1 node" : `${count} nodes`;
  const score = trace.replacements[Math.round(100 * threshold)].toFixed(2);
  byId("shown").textContent = `${threshold.toFixed(2)}: ${nodes}, with a replacement score of ${score}.`;
}

/** Returns the fewest links among these nodes that hold the share `edgeThreshold` of their total score. */
function strongestLinksAmong(nodeIds) {
  const candidates = trace.links.filter((link) => nodeIds.has(link.source) && nodeIds.has(link.target));
  const totalScore = candidates.reduce((sum, link) => sum + link.score, 0);
  let missingScore = trace.edgeThreshold * totalScore;
  const chosen = new Set();
  // The links come strongest first.
  for (const link of candidates) {
    if (missingScore <= 0 || chosen.size === MAX_DRAWN_LINKS) break;
    chosen.add(link);
    missingScore -= link.score;
  }
  return chosen;
}

/** Fills a node's card. `extraLinks` is how many more inputs and outputs "Show more" has asked for. */
function fillNodeCard(node, extraLinks = 0) {
  addNodeFacts(node);
  if (node.card) addFeatureDescription(card, node.card);

  const allInputs = trace.links.filter((link) => link.target === node.id);
  const allOutputs = trace.links.filter((link) => link.source === node.id);
  const inputs = allInputs.slice(0, INPUTS_AT_FIRST + extraLinks);
  const outputs = allOutputs.slice(0, OUTPUTS_AT_FIRST + extraLinks);
  linksOnCard = [...inputs, ...outputs];
  addNodeLinks("inputs", inputs, "source");
  addNodeLinks("outputs", outputs, "target");

  function showMore() {
    const fill = () => fillNodeCard(node, extraLinks + LINKS_PER_SHOW_MORE);
    rebuildCard(fill, { takeFocus: true, scrollTop: card.scrollTop });
  }

  const hasMore = linksOnCard.length < allInputs.length + allOutputs.length;
  if (hasMore) addButton(card, "Show more", showMore, { class: "more" });
  addAttentionSection(node, linksOnCard);
}

function addNodeFacts(node) {
  const facts = [`At ${describePosition(node.position)}`];
  if (node.kind === "feature") facts.push(`activation ${node.activation.toFixed(2)}`);
  if (node.kind !== "logit") facts.push(`influence ${node.influence.toFixed(4)}`);
  add(card, "p", {}, `${facts.join(", ")}.`);
  if (node.kind === "error") {
    add(card, "p", { class: "quiet" }, "The part of this MLP's output that no feature explains.");
  }
}

/** Adds a table of "inputs" or "outputs". `farEnd` says which end, "source" or "target", it names. */
function addNodeLinks(side, links, farEnd) {
  if (links.length === 0) return;
  add(card, "h4", {}, `Strongest ${side} among this page's nodes`);
  const table = add(card, "table", { class: side });
  for (const link of links) {
    const otherNode = nodeById.get(link[farEnd]);
    addLinkRow(table, {
      name: otherNode.name,
      onOpen: () => openCard(otherNode, fillNodeCard),
      note: describePosition(otherNode.position),
      value: link.weight,
    });
  }
}

function crossesPositions(link) {
  return nodeById.get(link.source).position !== nodeById.get(link.target).position;
}

/** Adds which heads carried a node's links between positions, and why those heads attended there. */
function addAttentionSection(node, links) {
  const section = add(card, "div", { id: "attention" });
  if (links.length === 0) return;
  add(section, "h4", {}, "Why attention looked there");

  const crossingLinks = links.filter(crossesPositions);
  const explainedLinks = crossingLinks.filter((link) => link.look).slice(0, MAX_EXPLAINED_LINKS);
  if (crossingLinks.length === 0) {
    add(section, "p", { class: "quiet" }, "None of the edges listed here crosses positions.");
  } else if (explainedLinks.length === 0) {
    const limits =
      "Some of these edges cross positions. This page explains only the two strongest such inputs " +
      `of the outputs and of its ${trace.explainedNodes} most influential nodes.`;
    add(section, "p", { class: "quiet" }, limits);
  }
  for (const id of new Set(explainedLinks.map((link) => link.look))) {
    const carriedLinks = explainedLinks.filter((link) => link.look === id);
    addAttentionTerms(section, node, trace.looks[id], carriedLinks);
  }
}

/** Adds what one head carried of a node's links, and the largest query × key terms of its score. */
function addAttentionTerms(section, node, attention, carriedLinks) {
  const head = `${attention.layer + 1}.${attention.head + 1}`;
  const carried = carriedLinks.map((link) => describeCarriedPart(node, link));
  const query = describePosition(attention.query);
  const key = describePosition(attention.key);
  const text =
    `Head ${head} carried ${carried.join(", and ")}. ` +
    `From ${query} it gave ${key} weight ${attention.weight.toFixed(2)}. ` +
    `The largest query × key terms of that score, ${signed(attention.score)}:`;
  add(section, "p", {}, text);

  const table = add(section, "table");
  for (const term of attention.terms) {
    const row = add(table, "tr");
    add(row, "td", {}, `${describeFactor(term.query)} × ${describeFactor(term.key)}`);
    addSignedCell(row, term.value);
  }
}

/** Returns how much of a link one head carried, such as "+0.80 of the +1.10 from token 5". */
function describeCarriedPart(node, link) {
  const part = `${signed(link.carried)} of the ${signed(link.weight)}`;
  if (link.target === node.id) return `${part} from ${nodeById.get(link.source).name}`;
  return `${part} to ${nodeById.get(link.target).name}`;
}

/** Returns the name of one factor of a query × key term. It is a node, or a bias with no position. */
function describeFactor(factor) {
  return factor.position === null ? factor.name : `${factor.name} at ${describePosition(factor.position)}`;
}
