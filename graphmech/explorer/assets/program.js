// The Program tab: what each line of the model's program does, beside where the real heads looked.
//
// `data.program` has the lines (see program_view.py). Each has `views`, which this file names its calls:
//   position   the token at which the line runs
//   round      the number of the thought or loop, or 0 if the line is not repeated
// A line has `spansThoughts` if it is a search with one call in each latent thought.
// A call of an answer line also has `says`. That of a rule has:
//   edges      the indices of the edges that the rule keeps
//   holds      the nodes in each of the rule's variables
//   heads      the real heads' attention, by key position
//   reaches    in a search, the nodes at which the real heads arrive, each with their attention
//   onKept     in a search, their attention on the edges that the rule keeps

const MIN_LISTED_PROBABILITY = 0.02;
const LAST_POSITION = data.tokens.length - 1;

// At a wrong step, the tab opens at the look that mends it, and else at the first line that has run.
const firstLineRun = Math.max(0, (data.program ?? []).findIndex((line) => line.views.length > 0));
const opening = data.mending?.opensAt ?? { line: firstLineRun, position: LAST_POSITION, round: 0 };
let shownLineIndex = opening.line;
let shownCallIndex = 0;
/** The token and the round that the reader chose last. They outlast a change of line or of tab. */
const chosen = { position: opening.position, round: opening.round };

function startProgram() {
  lineButtons().forEach((button, index) => button.addEventListener("click", () => showLine(index)));
  onArrowKeyInTab(byId("program-view"), (direction) => {
    if (direction.y !== 0) return moveToLine(shownLineIndex + direction.y);
    return moveToCall(shownCallIndex + direction.x);
  });
}

function lineButtons() {
  return [...byId("lines").querySelectorAll("button")];
}

/** Shows the line at this index if there is one, and returns whether there is. */
function moveToLine(index) {
  const button = lineButtons()[index];
  if (!button) return false;
  button.focus();
  showLine(index);
  return true;
}

/** Shows the current line's call at this index if there is one, and returns whether there is. */
function moveToCall(index) {
  const calls = data.program[shownLineIndex].views;
  if (!calls[index]) return false;
  chooseCall(index);
  return true;
}

/** Shows a call of the current line, and remembers its token and round for the other lines. */
function chooseCall(index) {
  const line = data.program[shownLineIndex];
  const call = line.views[index];
  // A thought's position lies before the answer, so choosing a thought leaves the chosen token as it is.
  if (!line.spansThoughts) chosen.position = call.position;
  if (call.round > 0) chosen.round = call.round;
  showCall(index);
}

/** Returns the index of a line's call at the chosen token and round, or else of the nearest before it. */
function indexOfChosenCall(line) {
  const nearest = line.views.findLast((call) => call.position <= chosen.position) ?? line.views[0];
  const callsOfSearch = roundsOfSearch(line, nearest);
  if (callsOfSearch.length === 0) return line.views.indexOf(nearest);
  // A search has a call in each round. If it lacks the chosen round, its first is shown.
  const inChosenRound = callsOfSearch.find((call) => call.round === chosen.round);
  return line.views.indexOf(inChosenRound ?? callsOfSearch[0]);
}

/** Returns the calls of the search that a call is a part of, which are none if it is part of none. */
function roundsOfSearch(line, call) {
  // A looped model runs a whole search at each token. With thoughts, one search spans several tokens.
  const isSameSearch = (other) => line.spansThoughts || other.position === call.position;
  return line.views.filter((other) => other.round > 0 && isSameSearch(other));
}

/** Returns the frontier of the program's search in a round of this step, or undefined if it has none. */
function programFrontier(round) {
  for (const line of data.program ?? []) {
    const isAtThisStep = (call) => line.spansThoughts || call.position === LAST_POSITION;
    const call = line.views.find((call) => call.reaches && call.round === round && isAtThisStep(call));
    if (call) return call.holds.frontier;
  }
  return undefined;
}

/** Shows a line, at the token and the round that were chosen last. */
function showLine(index) {
  const line = data.program[index];
  shownLineIndex = index;
  pressOnly(lineButtons(), index);
  byId("code").textContent = line.code;
  document.querySelectorAll(".terms").forEach((terms, other) => (terms.hidden = other !== index));
  showCall(indexOfChosenCall(line));
}

/** Shows one call of the current line. If the line has not run, `call` is undefined. */
function showCall(index) {
  const line = data.program[shownLineIndex];
  const call = line.views[index];
  shownCallIndex = index;

  // The buttons are made anew, so the keyboard's focus must be handed on to the new one.
  const focusedGroup = document.activeElement.closest("#strip, #loops");
  showSearch(line, call);
  showTokenStrip(line, call);
  focusedGroup?.querySelector("[aria-pressed=true]")?.focus();

  byId("holds").textContent = describeResult(call);
  markGraph({ keptEdges: call?.edges, heldNodes: resultNodes(call) });
}

/** Shows a row for each round of the shown call's search: the program's nodes beside the real model's. */
function showSearch(line, shownCall) {
  const rounds = roundsOfSearch(line, shownCall);
  const table = byId("loops");
  table.replaceChildren();
  byId("search").hidden = rounds.length === 0;
  if (rounds.length === 0) return;

  const isWalk = shownCall.reaches !== undefined;
  // The probe has read the thoughts, or else the loops at the last token.
  const hasProbe = data.rounds && (line.spansThoughts || shownCall.position === LAST_POSITION);
  const titles = ["", isWalk ? "The program's frontier" : "The program holds"];
  if (isWalk) titles.push("The real heads reach", "Attention on the rule's edges");
  if (hasProbe) titles.push("A probe reads");
  const header = add(table, "tr");
  for (const title of titles) add(header, "th", {}, title);

  for (const call of rounds) {
    const row = add(table, "tr");
    const choose = () => chooseCall(line.views.indexOf(call));
    const title = `${capitalized(data.roundName)} ${call.round}`;
    addButton(add(row, "td"), title, choose, { "aria-pressed": call === shownCall });
    add(row, "td", {}, describeNodes(resultNodes(call)));
    if (isWalk) {
      const reached = call.reaches.map(([node, weight]) => `${describeNodes([node])} (${weight.toFixed(2)})`);
      add(row, "td", {}, reached.join(", ") || "nothing");
      add(row, "td", {}, call.edges.length > 0 ? call.onKept.toFixed(2) : "it keeps none");
    }
    if (hasProbe) {
      const read = data.rounds.views[call.round - 1];
      add(row, "td", {}, read.isFitted ? describeNodes(read.held) : "not fitted");
    }
  }
}

/** Shows the prompt's tokens, each below a bar for the attention that it gets from the real heads. */
function showTokenStrip(line, shownCall) {
  const strip = byId("strip");
  strip.replaceChildren();
  data.tokens.forEach((text, position) => {
    const edgeIndex = data.edgeAt[position];
    const isQuery = position === shownCall?.position;
    const cell = add(strip, "span", edgeIndex === null ? {} : { "data-edge": edgeIndex });
    cell.classList.toggle("query", isQuery);
    cell.classList.toggle("kept", shownCall?.edges?.includes(edgeIndex) ?? false);

    const attention = shownCall?.heads?.[position] ?? 0;
    const track = add(cell, "span", { class: "attention-track" });
    const bar = add(track, "span", { class: "attention-bar" });
    bar.style.height = `${100 * attention}%`;

    // A token at which the line runs is a button, which shows its first call there.
    const callIndex = line.views.findIndex((call) => call.position === position);
    if (callIndex >= 0) {
      addButton(cell, text, () => chooseCall(callIndex), { "aria-pressed": isQuery });
    } else {
      add(cell, "code", {}, text);
    }
  });
}

/** Returns what a rule's variables hold after a call, or what an answer line says. */
function describeResult(call) {
  if (!call) return "This line has not run on this prompt.";
  const inRound = call.round > 0 ? `, in ${data.roundName} ${call.round}` : "";
  const place = `At ${describePosition(call.position)}${inRound}`;
  if (call.says) {
    const allowed = call.says.rules.join(" or ") || "nothing";
    return `${place}, the rules say ${allowed}. The model says ${describeLikelyTokens(call.says.model)}.`;
  }
  const kept = call.edges.map(describeEdge).join(", ") || "no edge";
  const variables = Object.entries(call.holds).map(
    ([variable, nodes]) => `${variable} holds ${describeNodes(nodes)}`,
  );
  const result = variables.length > 0 ? ` Then ${variables.join(", and ")}.` : "";
  return `${place}, the rule keeps ${kept}.${result}`;
}

/**
 * Returns the nodes to highlight for a call. For a search, they are its frontier. For any other rule,
 * they are the nodes in its variables. For an answer line, they are the nodes that it predicts.
 */
function resultNodes(call) {
  if (!call) return [];
  if (call.holds) return call.holds.frontier ?? Object.values(call.holds).flat();
  const nodes = Object.keys(data.nodeWords).map(Number);
  return nodes.filter((node) => data.nodeWords[node].some((word) => call.says.rules.includes(word)));
}

/** Returns the likeliest tokens with their probabilities, such as "5 (0.91), 2 (0.08)". */
function describeLikelyTokens(probabilityByToken) {
  return Object.entries(probabilityByToken)
    .filter(([, probability]) => probability >= MIN_LISTED_PROBABILITY)
    .sort(([, first], [, second]) => second - first)
    .map(([token, probability]) => `${token} (${probability.toFixed(2)})`)
    .join(", ");
}
