// The Program tab: what each line of the model's program does, beside where the real heads looked.
//
// `data.program` has the lines (see program_view.py). An answer line has `says`. A rule has `views`, which are
// its calls, each with:
//   position   the token from which the heads look
//   loop       the round of a search, from 1, or 0 if the rule does not search
//   label      the name of that round, such as "Thought 2"
//   edges      the indices of the edges that the rule keeps
//   holds      the nodes in each of the rule's variables
//   heads      the real heads' attention, by key position

const MIN_LISTED_PROBABILITY = 0.02;

// At a wrong step, `data.fault` starts with the index of the line to blame, and the tab opens there.
let shownLineIndex = data.fault ? data.fault[0] : 0;
let shownCallIndex = 0;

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

function callsOf(line) {
  return line.views ?? [];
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
  const calls = callsOf(data.program[shownLineIndex]);
  if (!calls[index]) return false;
  showCall(index);
  return true;
}

/** Shows a line. A rule opens at the last token at which it runs, and there in its first round. */
function showLine(index) {
  const line = data.program[index];
  shownLineIndex = index;
  pressOnly(lineButtons(), index);
  byId("code").textContent = line.code;
  showCall(callsOf(line).findLastIndex((call) => call.loop <= 1));
}

/** Shows one call of the current line. If it has none, as an answer line has none, `call` is undefined. */
function showCall(index) {
  const line = data.program[shownLineIndex];
  const call = callsOf(line)[index];
  shownCallIndex = index;

  // The buttons are made anew, so the keyboard's focus must be handed on to the new one.
  const focusedGroup = document.activeElement.closest("#strip, #loops");
  showRoundButtons(line, call);
  showTokenStrip(line, call);
  focusedGroup?.querySelector("[aria-pressed=true]")?.focus();

  byId("holds").textContent = describeResult(line, call);
  markGraph({ keptEdges: call?.edges, heldNodes: resultNodes(line, call) });
}

/** Makes a button for each round of the search that the shown call is a part of. */
function showRoundButtons(line, shownCall) {
  const group = byId("loops");
  group.replaceChildren();
  callsOf(line).forEach((call, index) => {
    // A looped model runs a whole search at each token. With thoughts, one search spans several tokens.
    const isSameSearch = line.spansThoughts || call.position === shownCall?.position;
    if (call.loop > 0 && isSameSearch) {
      addButton(group, call.label, () => showCall(index), { "aria-pressed": call === shownCall });
    }
  });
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
    cell.classList.toggle("kept", shownCall?.edges.includes(edgeIndex) ?? false);

    const attention = shownCall?.heads[position] ?? 0;
    const track = add(cell, "span", { class: "attention-track" });
    const bar = add(track, "span", { class: "attention-bar" });
    bar.style.height = `${100 * attention}%`;

    // A token at which the rule runs is a button, which shows the rule's first call there.
    const callIndex = callsOf(line).findIndex((call) => call.position === position);
    if (callIndex >= 0) {
      addButton(cell, text, () => showCall(callIndex), { "aria-pressed": isQuery });
    } else {
      add(cell, "code", {}, text);
    }
  });
}

/** Returns what a rule's variables hold after a call, or what an answer line says. */
function describeResult(line, call) {
  if (call) {
    const token = describePosition(call.position);
    const sentences = Object.entries(call.holds).map(
      ([variable, nodes]) => `At ${token}, ${variable} holds ${describeNodes(nodes)}.`,
    );
    return sentences.join(" ");
  }
  if (line.says) {
    const allowed = line.says.rules.join(" or ") || "nothing";
    return `The rules say ${allowed}. The model says ${describeLikelyTokens(line.says.model)}.`;
  }
  return "This does not run on this step.";
}

/** Returns the nodes that a rule's variables hold after a call, or that an answer line names. */
function resultNodes(line, call) {
  if (call) return Object.values(call.holds).flat();
  if (!line.says) return [];
  const nodes = Object.keys(data.nodeWords).map(Number);
  return nodes.filter((node) => data.nodeWords[node].some((word) => line.says.rules.includes(word)));
}

/** Returns the likeliest tokens with their probabilities, such as "5 (0.91), 2 (0.08)". */
function describeLikelyTokens(probabilityByToken) {
  return Object.entries(probabilityByToken)
    .filter(([, probability]) => probability >= MIN_LISTED_PROBABILITY)
    .sort(([, first], [, second]) => second - first)
    .map(([token, probability]) => `${token} (${probability.toFixed(2)})`)
    .join(", ");
}
