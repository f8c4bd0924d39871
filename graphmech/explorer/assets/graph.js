// The prompt's graph, and its edges ranked by what deleting each does to the traced token.

const RANKED = 6, EDGE_REACH = 8;
const edgeAt = new Map(data.edges.map((edge) => [edge.place, edge]));

// Arrows cross, so the pointer means the nearest one, not the one on top.
function nearestEdge({ clientX, clientY }) {
  const pointer = new DOMPoint(clientX, clientY).matrixTransform(byId("graph").getScreenCTM().inverse());
  const distance = ({ points }) => Math.min(...points.map(({ x, y }) => Math.hypot(x - pointer.x, y - pointer.y)));
  return data.edges.filter((edge) => distance(edge) < EDGE_REACH).sort((a, b) => distance(a) - distance(b))[0];
}

// Everything that belongs to a listed edge lights up together, in every picture.
function light(place) {
  document.querySelectorAll(".lit").forEach((part) => part.classList.remove("lit"));
  document.querySelectorAll(`[data-edge="${place}"]`).forEach((part) => part.classList.add("lit"));
  const edge = edgeAt.get(Number(place)), isLeftOut = circuit && edge && !document.querySelector("#circuit .lit");
  byId("left-out").textContent = isLeftOut ? `${edge.name} is left out here: it holds no site, and patching it has an effect below 0.05.` : "";
}

function startGraph() {
  attach(edgeAt, "#graph", "edge");
  for (const edge of data.edges) {
    const shaft = edge.element.firstChild, length = shaft.getTotalLength();
    edge.points = Array.from({ length: 101 }, (_, step) => shaft.getPointAtLength((length * step) / 100));
  }
  selectable(byId("graph"), data.edges, showEdge, nearestEdge);
  const placeOf = ({ target }) => target.closest?.("[data-edge]")?.dataset.edge;
  // On the document, since a browser makes any shape that listens for focus a stop of the Tab key.
  document.addEventListener("focusin", (event) => light(placeOf(event)));
  document.addEventListener("mousemove", (event) => light(event.target.closest?.("#graph") ? nearestEdge(event)?.place : placeOf(event)));
  const button = byId("all-edges"), rest = [...byId("ranking").rows].slice(RANKED);
  const toggle = () => {
    rest.forEach((row) => (row.hidden = !row.hidden));
    button.textContent = rest[0]?.hidden ? "Show all edges" : "Show fewer";
  };
  button.hidden = !rest.length;
  button.addEventListener("click", toggle);
  toggle();
}

function showEdge(edge) {
  const [before, after] = [data.probability, edge.without].map((value) => value.toFixed(3));
  add(card, "p", {}, `Deleting this edge from the prompt takes the traced token's probability from ${before} to ${after}. `
    + `That ranks ${data.edges.indexOf(edge) + 1} of ${data.edges.length}.`);
  add(card, "p", {}, `It is ${edge.evidence ? "" : "not "}among the edges marked as the ground truth.`);
}
