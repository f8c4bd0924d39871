// The model's thoughts or loops, one by one: the nodes that each holds, beside the true frontier.

const rounds = data.rounds;
let shownRound = Math.max(0, rounds?.views.findIndex((view) => view.isFitted) ?? 0);

function roundInWords(view, number) {
  const held = `${capitalized(rounds.name)} ${number + 1} holds ${nodeNames(view.held)}.`;
  if (view.distance < 1) return `${held} The search has not begun, so the probe was not fitted on this ${rounds.name}.`;
  const edges = view.distance === 1 ? "1 edge" : `${view.distance} edges`;
  const truth = `The true frontier, ${edges} before the goal, holds ${nodeNames(view.true)}.`;
  const beyond = view.isFitted ? "" : ` A search has met the start by now, so the probe was not fitted on such ${rounds.name}s.`;
  return `${held} ${truth}${beyond}`;
}

function showRound(number) {
  const view = rounds.views[(shownRound = number)];
  [...byId("round-buttons").children].forEach((button, at) => button.setAttribute("aria-pressed", at === number));
  byId("round-holds").textContent = roundInWords(view, number);
  const table = byId("round-nodes");
  table.replaceChildren();
  for (const [node, score] of view.scores) {
    const row = add(table, "tr");
    add(row, "td", {}, nodeNames([node]));
    add(add(row, "td", { class: "bar" }), "div").style.width = `${100 * score}%`;
    add(row, "td", { class: "figure" }, score.toFixed(2));
    add(row, "td", { class: "marked" }, view.true.includes(node) ? "in the true frontier" : "");
  }
  markGraph([], (node) => view.held.includes(Number(node)), (node) => view.true.includes(Number(node)));
}

function startRounds() {
  const buttons = rounds.views.map((_, number) =>
    addButton(byId("round-buttons"), `${capitalized(rounds.name)} ${number + 1}`, () => showRound(number)));
  addEventListener("keydown", (event) => {
    const [across] = arrowOf(event) ?? [0];
    if (byId("rounds-view").hidden || event.target.closest("svg") || !across || !buttons[shownRound + across]) return;
    buttons[shownRound + across].focus();
    showRound(shownRound + across);
    event.preventDefault();
  });
}
