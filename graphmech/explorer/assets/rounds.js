// The Thoughts or Loops tab: the nodes that each round of the model's search holds, as a probe reads them.
//
// `data.rounds.name` is "thought" or "loop", and `data.rounds.views` has the rounds (see rounds_view.py):
//   held       the nodes that the probe reads in it
//   distance   how many edges before the goal a search would be by now
//   true       the true frontier, which is the nodes at that distance
//   scores     the probe's score for each of those nodes, held or true
//   isFitted   whether the probe was fitted on such rounds, and so can be trusted
// `data.rounds.meetsStart` is false if no path leads from the start to the goal.

let shownRoundIndex = 0;

function startRounds() {
  const rounds = data.rounds.views;
  const firstFitted = rounds.findIndex((round) => round.isFitted);
  if (firstFitted >= 0) shownRoundIndex = firstFitted;

  const buttons = rounds.map((_, index) =>
    addButton(byId("round-buttons"), roundTitle(index), () => showRound(index)),
  );
  onArrowKeyInTab(byId("rounds-view"), (direction) => {
    const index = shownRoundIndex + direction.x;
    if (direction.x === 0 || !buttons[index]) return false;
    buttons[index].focus();
    showRound(index);
    return true;
  });
}

function roundTitle(index) {
  return `${capitalized(data.rounds.name)} ${index + 1}`;
}

function showRound(index) {
  const round = data.rounds.views[index];
  shownRoundIndex = index;
  pressOnly([...byId("round-buttons").children], index);
  byId("round-holds").textContent = describeRound(round, index);

  const table = byId("round-nodes");
  table.replaceChildren();
  for (const [node, score] of round.scores) {
    const row = add(table, "tr");
    add(row, "td", {}, describeNodes([node]));
    const barCell = add(row, "td", { class: "bar" });
    const bar = add(barCell, "div");
    bar.style.width = `${100 * score}%`;
    add(row, "td", { class: "figure" }, score.toFixed(2));
    add(row, "td", { class: "marked" }, round.true.includes(node) ? "in the true frontier" : "");
  }
  markGraph({ heldNodes: round.held, trueFrontier: round.true });
}

function describeRound(round, index) {
  const noun = data.rounds.name;
  const sentences = [`${roundTitle(index)} holds ${describeNodes(round.held)}.`];
  const frontier = programFrontier(index + 1);
  if (frontier) sentences.push(`The program's frontier then holds ${describeNodes(frontier)}.`);
  if (round.distance < 1) {
    sentences.push(`The search has not begun, so the probe was not fitted on this ${noun}.`);
    return sentences.join(" ");
  }
  const edges = round.distance === 1 ? "1 edge" : `${round.distance} edges`;
  sentences.push(`The true frontier, ${edges} before the goal, holds ${describeNodes(round.true)}.`);
  if (!round.isFitted) {
    const ending = data.rounds.meetsStart ? "met the start" : "run out of nodes";
    sentences.push(`A search has ${ending} by now, so the probe was not fitted on such ${noun}s.`);
  }
  return sentences.join(" ");
}
