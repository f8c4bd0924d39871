// The program, line by line: what each variable holds, beside where the real heads looked.

let shownLine = 0;
const percent = (weight) => `${100 * (weight ?? 0)}%`;
const strongestFirst = (weights) => Object.entries(weights).sort((a, b) => b[1] - a[1]);
const asList = (weights) => strongestFirst(weights).filter(([, weight]) => weight >= 0.02)
  .map(([word, weight]) => `${word} (${weight.toFixed(2)})`).join(", ") || "nothing";

function showLine(number, viewer = data.program[number].first) {
  const line = data.program[(shownLine = number)], view = line.views?.[viewer];
  [...byId("lines").children].forEach((item, place) => item.firstElementChild.setAttribute("aria-pressed", place === number));
  byId("formula").textContent = line.formula;
  byId("strip").replaceChildren();
  data.tokens.forEach((text, position) => {
    const own = line.views?.[position], cell = add(byId("strip"), "span", { class: position === viewer ? "viewer" : "" });
    if (data.edgeAt[position] !== null) cell.dataset.edge = data.edgeAt[position];
    for (const who of ["program", "heads"]) add(add(cell, "i", { class: `by-${who}` }), "b").style.height = percent(view?.[who][position]);
    if (own) addButton(cell, text, () => showLine(number, position), { tabindex: -1 });
    else add(cell, "code", {}, text);
    add(cell, "small", {}, own ? strongestFirst(Object.values(own.holds)[0])[0]?.[0] ?? "" : "");
  });
  const said = view ? Object.entries(view.holds).map(([name, held]) => `At ${where(viewer)}, ${name} holds ${asList(held)}.`)
    : line.says ? [`The program says ${asList(line.says.program)}.`, `The model says ${asList(line.says.model)}.`]
    : ["This line does not run on this step."];
  byId("holds").textContent = said.join(" ");
  markGraph(view, view ? Object.values(view.holds) : line.says ? [line.says.program] : []);
}

function markGraph(view = null, variables = []) {
  for (const vertex of document.querySelectorAll("#graph .vertex")) {
    const weights = data.nodeWords[vertex.dataset.vertex].map((word) => Math.max(0, ...variables.map((held) => held[word] ?? 0)));
    vertex.classList.toggle("held", Math.max(...weights) >= 0.1);
  }
  for (const edge of data.edges) {
    const looks = Object.entries(view?.heads ?? {}).filter(([at]) => data.edgeAt[at] === edge.place);
    edge.element.classList.toggle("read", looks.reduce((sum, [, weight]) => sum + weight, 0) >= 0.1);
  }
}

function startProgram() {
  const buttons = [...byId("lines").querySelectorAll("button")];
  buttons.forEach((button, number) => button.addEventListener("click", () => showLine(number)));
  byId("lines").addEventListener("keydown", (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key], next = buttons[shownLine + step];
    if (!next) return;
    event.preventDefault();
    next.focus();
    next.click();
  });
}
