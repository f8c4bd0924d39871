// The rules, one by one: what each keeps, beside where the real heads looked.

let shownLine = data.fault?.[0] ?? 0, shownView = 0;
const nodeNames = (nodes) => nodes.map((node) => data.nodeWords[node].join(" ")).join(", ") || "nothing";
const likely = (weights) => Object.entries(weights).filter(([, weight]) => weight >= 0.02).sort((a, b) => b[1] - a[1])
  .map(([word, weight]) => `${word} (${weight.toFixed(2)})`).join(", ");

// A rule opens at the last token at which it runs, and there in its first loop.
function showLine(number, place = data.program[number].views?.findLastIndex((view) => view.loop <= 1)) {
  const line = data.program[(shownLine = number)], views = line.views ?? [], view = views[(shownView = place)];
  const hadFocus = document.activeElement.closest("#strip, #loops");
  [...byId("lines").children].forEach((item, at) => item.firstElementChild.setAttribute("aria-pressed", at === number));
  byId("code").textContent = line.code;
  byId("loops").replaceChildren();
  views.forEach(({ loop, label, position }, at) => loop && (line.spansThoughts || position === view.position)
    && addButton(byId("loops"), label, () => showLine(number, at), { "aria-pressed": at === place }));
  byId("strip").replaceChildren();
  data.tokens.forEach((text, position) => {
    const own = views.findIndex((other) => other.position === position), edge = data.edgeAt[position];
    const cell = add(byId("strip"), "span", edge === null ? {} : { "data-edge": edge });
    cell.classList.toggle("viewer", position === view?.position);
    cell.classList.toggle("kept", view?.edges.includes(edge) ?? false);
    add(add(cell, "i"), "b").style.height = `${100 * (view?.heads[position] ?? 0)}%`;
    if (own >= 0) addButton(cell, text, () => showLine(number, own), { "aria-pressed": position === view.position });
    else add(cell, "code", {}, text);
  });
  hadFocus?.querySelector("[aria-pressed=true]")?.focus();
  const said = view ? Object.entries(view.holds).map(([name, nodes]) => `At ${where(view.position)}, ${name} holds ${nodeNames(nodes)}.`)
    : line.says ? [`The rules say ${line.says.rules.join(" or ") || "nothing"}.`, `The model says ${likely(line.says.model)}.`]
    : ["This does not run on this step."];
  byId("holds").textContent = said.join(" ");
  const named = view?.loop ? view.holds.frontier : Object.values(view?.holds ?? {}).flat();
  markGraph(view?.edges, (node) => named.includes(Number(node)) || data.nodeWords[node].some((word) => line.says?.rules.includes(word)));
}

function markGraph(kept = [], isHeld = () => false, isTrue = () => false) {
  for (const vertex of document.querySelectorAll("#graph .vertex")) {
    vertex.classList.toggle("held", isHeld(vertex.dataset.vertex));
    vertex.classList.toggle("true", isTrue(vertex.dataset.vertex));
  }
  for (const edge of data.edges) edge.element.classList.toggle("read", kept.includes(edge.place));
}

function startProgram() {
  const buttons = [...byId("lines").querySelectorAll("button")];
  buttons.forEach((button, number) => button.addEventListener("click", () => showLine(number)));
  addEventListener("keydown", (event) => {
    if (byId("program-view").hidden || !arrowOf(event) || event.target.closest("svg")) return;
    const [across, down] = arrowOf(event);
    if (down && buttons[shownLine + down]) {
      buttons[shownLine + down].focus();
      showLine(shownLine + down);
    } else if (across && data.program[shownLine].views?.[shownView + across]) showLine(shownLine, shownView + across);
    else return;
    event.preventDefault();
  });
}
