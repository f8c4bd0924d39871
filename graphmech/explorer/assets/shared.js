// What every part of the explorer uses. All text goes in through textContent, so no label can become markup.

const data = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);

function add(parent, tag, attributes = {}, text = null) {
  const child = document.createElementNS(parent.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) child.setAttribute(name, value);
  if (text !== null) child.textContent = text;
  return parent.appendChild(child);
}

const signed = (value) => (value > 0 ? "+" : "") + value.toFixed(Math.abs(value) < 0.1 ? 3 : 2);
const where = (position) => `“${data.tokens[position]}” (${position})`;
const capitalized = (text) => text[0].toUpperCase() + text.slice(1);

function addButton(parent, text, action, attributes = {}) {
  const button = add(parent, "button", { type: "button", ...attributes }, text);
  button.addEventListener("click", action);
  return button;
}

function addWeight(row, value) {
  add(row, "td", { class: `figure ${value > 0 ? "positive" : "negative"}` }, signed(value));
}

// Each item gets the element that draws it, whose data attribute holds its number.
function attach(items, picture, key) {
  for (const [number, item] of items.entries()) item.element = document.querySelector(`${picture} [data-${key}="${number}"]`);
}

// A picture is one stop of the Tab key. Arrow keys move within it, and Enter or Space selects.

const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
// With Alt, Control or Command, an arrow key belongs to the browser.
const arrowOf = (event) => (event.altKey || event.ctrlKey || event.metaKey ? undefined : ARROWS[event.key]);
const REACH = 24; // pixels from which a click finds the nearest item, however small

function selectable(svg, items, select, pick = null) {
  const shown = () => items.filter((item) => !item.element.classList.contains("hidden"));
  const centre = (item) => {
    const box = item.element.getBoundingClientRect();
    return [box.x + box.width / 2, box.y + box.height / 2];
  };
  const least = (cost) => shown().map((item) => [cost(item), item]).sort((a, b) => a[0] - b[0])[0] ?? [Infinity];
  const makeStop = (stop) => items.forEach((item) => item.element.setAttribute("tabindex", item === stop ? 0 : -1));
  const move = (from, [across, down]) => {
    if (pick) return items.at((items.indexOf(from) + across + down) % items.length);
    const [x, y] = centre(from);
    const [cost, next] = least((item) => {
      const [dx, dy] = [centre(item)[0] - x, centre(item)[1] - y];
      const ahead = dx * across + dy * down;
      return ahead > 0.5 ? ahead + 3 * Math.abs(dx * down + dy * across) : Infinity;
    });
    return cost < Infinity ? next : from;
  };
  for (const item of items) {
    item.element.setAttribute("role", "button");
    item.element.setAttribute("aria-label", item.name);
    add(item.element, "title", {}, item.name);
    item.element.addEventListener("focus", () => makeStop(item));
    item.element.addEventListener("keydown", (event) => {
      if (arrowOf(event)) move(item, arrowOf(event)).element.focus();
      else if (event.key === "Enter" || event.key === " ") openCard(item, select, true);
      else return;
      event.preventDefault();
    });
  }
  svg.addEventListener("click", (event) => {
    const [distance, nearest] = least((item) => Math.hypot(centre(item)[0] - event.clientX, centre(item)[1] - event.clientY));
    const item = pick?.(event) ?? items.find((one) => one.element.contains(event.target)) ?? (distance <= REACH ? nearest : null);
    if (item) openCard(item, select);
    else closeCard();
  });
  const keepStop = () => shown().some((item) => item.element.tabIndex === 0) || makeStop(shown()[0]);
  makeStop(items[0]);
  return keepStop;
}

// The card of the selected item. It stays in view wherever the page is scrolled.

const card = byId("card");
const onSelection = [];
let selected = null;

function openCard(item, fill, takeFocus = card.contains(document.activeElement)) {
  selected = item;
  card.hidden = false;
  refill(fill, takeFocus, 0);
  item.element.scrollIntoView({ block: "nearest", inline: "nearest" });
}

function refill(fill, takeFocus = true, scroll = card.scrollTop) {
  card.replaceChildren();
  const close = addButton(card, "×", closeCard, { class: "close", "aria-label": "Close" });
  add(card, "h3", {}, capitalized(selected.name));
  fill(selected);
  onSelection.forEach((update) => update());
  if (takeFocus) close.focus({ preventScroll: true });
  card.scrollTop = scroll;
}

function closeCard() {
  if (card.contains(document.activeElement)) selected.element.focus();
  selected = null;
  card.hidden = true;
  onSelection.forEach((update) => update());
}

function addFeatureCard(parent, feature) {
  const score = feature.f1 === null ? "could not be scored on held-out examples"
    : `predicts its firing with an F1 of ${feature.f1.toFixed(2)} on held-out examples (chance ${feature.chance_f1.toFixed(2)})`;
  add(parent, "p", {}, `${feature.telling ? "The label" : "No label does clearly better than chance. The best,"} “${feature.label}” ${score}. It fires on ${(100 * feature.rate).toFixed(1)}% of tokens, most of all at the end of:`);
  const table = add(parent, "table");
  for (const [activation, text] of feature.top) {
    const row = add(table, "tr");
    add(add(row, "td"), "code", {}, `… ${text}`);
    add(row, "td", { class: "figure" }, activation.toFixed(2));
  }
}
