// The card is the side panel that describes the selected item: an edge, a site or a node of the trace.
// An item is an object of the page's data, with a `name` and the `element` that draws it.

const card = byId("card");
let selectedItem = null;

/** Each is called when the selection or the card changes, so that its picture can follow. */
const selectionListeners = [];

/** Selects an item and shows its card. `fill` is called with the item, to add what is below the title. */
function openCard(item, fill, takeFocus = card.contains(document.activeElement)) {
  selectedItem = item;
  card.hidden = false;
  rebuildCard(fill, { takeFocus, scrollTop: 0 });
  item.element.scrollIntoView({ block: "nearest", inline: "nearest" });
}

function rebuildCard(fill, { takeFocus, scrollTop }) {
  card.replaceChildren();
  const closeButton = addButton(card, "×", closeCard, { class: "close", "aria-label": "Close" });
  add(card, "h3", {}, capitalized(selectedItem.name));
  fill(selectedItem);
  notifySelectionListeners();
  if (takeFocus) closeButton.focus({ preventScroll: true });
  card.scrollTop = scrollTop;
}

function closeCard() {
  if (card.contains(document.activeElement)) selectedItem.element.focus();
  selectedItem = null;
  card.hidden = true;
  notifySelectionListeners();
}

function notifySelectionListeners() {
  for (const listener of selectionListeners) listener();
}

/** Appends a table row for one link. `onOpen` selects the link's other end, if that can be selected. */
function addLinkRow(table, { name, onOpen, note, value }) {
  const row = add(table, "tr");
  if (onOpen) {
    addButton(add(row, "td"), name, onOpen);
  } else {
    add(row, "td", {}, name);
  }
  add(row, "td", { class: "quiet" }, note);
  addSignedCell(row, value);
}

/** Appends what is known of a transcoder's feature: its label, how good that is, and its top examples. */
function addFeatureDescription(parent, feature) {
  let label = "It has no simple label: none that fits its examples clearly beats chance on held-out ones.";
  if (feature.telling) {
    label =
      `The label “${feature.label}” predicts its firing with an F1 of ${feature.f1.toFixed(2)} ` +
      `(chance ${feature.chance_f1.toFixed(2)}), over ${feature.cases} firings on held-out examples.`;
  }
  const firing = `It fires on ${(100 * feature.rate).toFixed(1)}% of tokens, most of all at the end of:`;
  add(parent, "p", {}, `${label} ${firing}`);

  const table = add(parent, "table");
  for (const [activation, text] of feature.top) {
    const row = add(table, "tr");
    const textCell = add(row, "td");
    add(textCell, "code", {}, `… ${text}`);
    add(row, "td", { class: "figure" }, activation.toFixed(2));
  }
}
