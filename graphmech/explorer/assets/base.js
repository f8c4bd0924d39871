// The page's data, and small helpers for building elements and text.
//
// The template joins all scripts into one, so they share their top-level names. In order:
//   base.js       this file
//   card.js       the panel that describes the selected item
//   selection.js  selecting a picture's items, by mouse or keyboard
//   graph.js      the prompt's graph, beside the tabs
//   program.js, rounds.js, circuit.js, trace.js   one tab each
//   start.js      starts them all, and switches between the tabs

const byId = (id) => document.getElementById(id);

/** What `_script_data` in page.py returns. */
const data = JSON.parse(byId("data").textContent);

/** Appends a new element and returns it. All text goes in by textContent, so no label can become markup. */
function add(parent, tag, attributes = {}, text = null) {
  const child = document.createElementNS(parent.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) child.setAttribute(name, value);
  if (text !== null) child.textContent = text;
  return parent.appendChild(child);
}

function addButton(parent, text, onClick, attributes = {}) {
  const button = add(parent, "button", { type: "button", ...attributes }, text);
  button.addEventListener("click", onClick);
  return button;
}

/** Appends a table cell with a number, which is coloured by its sign. */
function addSignedCell(row, value) {
  const signClass = value > 0 ? "positive" : "negative";
  add(row, "td", { class: `figure ${signClass}` }, signed(value));
}

/** Shows the button at this index as pressed, and the others as released. */
function pressOnly(buttons, pressedIndex) {
  buttons.forEach((button, index) => button.setAttribute("aria-pressed", index === pressedIndex));
}

/**
 * Gives each item of an array or a Map the `element` that draws it.
 * With the attribute "site", the item at 3 gets the picture's element with data-site="3".
 */
function attachElements(items, picture, attribute) {
  for (const [id, item] of items.entries()) {
    item.element = picture.querySelector(`[data-${attribute}="${id}"]`);
  }
}

/** Returns a number with its sign, such as +0.25 or -0.031. */
function signed(value) {
  const digits = Math.abs(value) < 0.1 ? 3 : 2;
  const plus = value > 0 ? "+" : "";
  return plus + value.toFixed(digits);
}

/** Returns the name of the edge at this index of the prompt's list, such as 4→5. */
function describeEdge(index) {
  return data.edges.find((edge) => edge.place === index).name;
}

/** Returns a token with its position and any edge that it is part of: “PATH” (21), or “5” of 4→5 (2). */
function describePosition(position) {
  const edge = data.edgeAt[position];
  const ofEdge = edge === null ? "" : ` of ${describeEdge(edge)}`;
  return `“${data.tokens[position]}”${ofEdge} (${position})`;
}

/** Returns the names of nodes of the prompt's graph, such as "2, 5". */
function describeNodes(nodes) {
  const names = nodes.map((node) => data.nodeWords[node].join(" "));
  return names.join(", ") || "nothing";
}

function capitalized(text) {
  return text[0].toUpperCase() + text.slice(1);
}

const ARROW_DIRECTIONS = {
  ArrowLeft: { x: -1, y: 0 },
  ArrowRight: { x: 1, y: 0 },
  ArrowUp: { x: 0, y: -1 },
  ArrowDown: { x: 0, y: 1 },
};

/** Returns the direction of the arrow key that was pressed, or undefined for any other key. */
function arrowDirection(event) {
  const isBrowserShortcut = event.altKey || event.ctrlKey || event.metaKey;
  return isBrowserShortcut ? undefined : ARROW_DIRECTIONS[event.key];
}

/** Calls `move` with the direction of each arrow key while a tab is open. It returns whether it moved. */
function onArrowKeyInTab(tab, move) {
  addEventListener("keydown", (event) => {
    const direction = arrowDirection(event);
    const isInPicture = event.target.closest("svg"); // a picture has its own use for these keys
    if (!direction || tab.hidden || isInPicture) return;
    const hasMoved = move(direction);
    if (hasMoved) event.preventDefault();
  });
}
