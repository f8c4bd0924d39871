// The prompt's graph, and below it the edges ranked by what deleting each does to the traced token.
//
// `data.edges` comes in the order of that ranking. An edge's `place` is its index in the prompt's list,
// and every element that belongs to the edge has that index as its data-edge attribute.

const RANKING_ROWS_AT_FIRST = 6;
/** The pointer is on an edge within this distance, in the picture's own units. */
const EDGE_REACH = 8;
const SEGMENTS_PER_EDGE = 100;

const graphPicture = byId("graph");
const edgeByIndex = new Map(data.edges.map((edge) => [edge.place, edge]));

function startGraph() {
  attachElements(edgeByIndex, graphPicture, "edge");
  for (const edge of data.edges) {
    const shaft = edge.element.firstChild;
    edge.points = pointsAlong(shaft);
  }
  makeSelectable(graphPicture, data.edges, fillEdgeCard, { hitTest: edgeAtPointer, nextItem: nextInList });

  // These listen on the document, since a browser makes any shape that listens for focus a tab stop.
  document.addEventListener("focusin", (event) => lightEdge(edgeOfElement(event.target)));
  document.addEventListener("mousemove", (event) => {
    const isOverGraph = event.target.closest?.("#graph");
    lightEdge(isOverGraph ? edgeAtPointer(event) : edgeOfElement(event.target));
  });
  startRanking();
}

function pointsAlong(path) {
  const length = path.getTotalLength();
  const points = [];
  for (let segment = 0; segment <= SEGMENTS_PER_EDGE; segment++) {
    points.push(path.getPointAtLength((length * segment) / SEGMENTS_PER_EDGE));
  }
  return points;
}

/** Returns the edge nearest the pointer, if any is in reach. Arrows cross, so it may not be the top one. */
function edgeAtPointer(event) {
  const screenToPicture = graphPicture.getScreenCTM().inverse();
  const pointer = new DOMPoint(event.clientX, event.clientY).matrixTransform(screenToPicture);
  return cheapest(data.edges, (edge) => {
    const distances = edge.points.map(({ x, y }) => Math.hypot(x - pointer.x, y - pointer.y));
    const distance = Math.min(...distances);
    return distance < EDGE_REACH ? distance : Infinity;
  });
}

/** Returns the edge that a part of the page belongs to, such as a token's column, or undefined. */
function edgeOfElement(element) {
  const part = element.closest?.("[data-edge]"); // an event's target can be the document, with no `closest`
  return part ? edgeByIndex.get(Number(part.dataset.edge)) : undefined;
}

/** Lights up all that belongs to an edge, in every picture. With no edge, it turns all lights off. */
function lightEdge(edge) {
  for (const part of document.querySelectorAll(".lit")) part.classList.remove("lit");
  byId("left-out").textContent = "";
  if (!edge) return;

  for (const part of document.querySelectorAll(`[data-edge="${edge.place}"]`)) part.classList.add("lit");
  if (data.circuit && !document.querySelector("#circuit .lit")) {
    byId("left-out").textContent =
      `${edge.name} is left out here: it holds no site, ` +
      `and patching it has an effect below ${MIN_SHOWN_EFFECT}.`;
  }
}

/**
 * Marks in the graph what the open tab is about, and clears all earlier marks.
 * A rule's kept edges are green, the nodes that a rule or a round holds are yellow, and the nodes of the
 * true frontier are ringed.
 */
function markGraph({ keptEdges = [], heldNodes = [], trueFrontier = [] } = {}) {
  for (const vertex of graphPicture.querySelectorAll(".vertex")) {
    const node = Number(vertex.dataset.vertex);
    vertex.classList.toggle("held", heldNodes.includes(node));
    vertex.classList.toggle("true", trueFrontier.includes(node));
  }
  for (const edge of data.edges) edge.element.classList.toggle("read", keptEdges.includes(edge.place));
}

/** Hides all but the first rows of the ranking, behind a button. */
function startRanking() {
  const button = byId("all-edges");
  const laterRows = [...byId("ranking").rows].slice(RANKING_ROWS_AT_FIRST);
  let showsAll = false;

  function update() {
    for (const row of laterRows) row.hidden = !showsAll;
    button.textContent = showsAll ? "Show fewer" : "Show all edges";
  }

  button.hidden = laterRows.length === 0;
  button.addEventListener("click", () => {
    showsAll = !showsAll;
    update();
  });
  update();
}

function fillEdgeCard(edge) {
  const before = data.probability.toFixed(3);
  const after = edge.without.toFixed(3);
  const rank = data.edges.indexOf(edge) + 1;
  const effect =
    `Deleting this edge from the prompt takes the traced token's probability from ${before} to ${after}. ` +
    `That ranks ${rank} of ${data.edges.length}.`;
  add(card, "p", {}, effect);
  add(card, "p", {}, `It is ${edge.evidence ? "among" : "not among"} the edges marked as the ground truth.`);
}
