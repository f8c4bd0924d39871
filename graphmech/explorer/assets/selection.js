// Selecting the items of a picture, by mouse or keyboard. Selecting an item opens its card (card.js).
//
// A picture has hundreds of items, so only one of them is a stop of the Tab key (a "roving tabindex").
// Arrow keys move within the picture, and Enter or Space selects.

/** A click selects the nearest item within this many pixels, however small that item is. */
const CLICK_REACH = 24;
/** An arrow key prefers an item straight ahead: a pixel to the side counts as this many ahead. */
const SIDEWAYS_COST = 3;

/**
 * Lets the reader select the items of a picture. `fillCard` adds an item's details to its card.
 *
 * By default, clicks and arrow keys go by the items' centres. Where those mean little, as for arrows
 * that cross, pass `hitTest` to find the item at a mouse event, and `nextItem` to follow an arrow key.
 */
function makeSelectable(picture, items, fillCard, { hitTest = null, nextItem = nextOnScreen } = {}) {
  for (const item of items) {
    item.element.setAttribute("role", "button");
    item.element.setAttribute("aria-label", item.name);
    add(item.element, "title", {}, item.name);
    item.element.addEventListener("focus", () => setTabStop(items, item));
    item.element.addEventListener("keydown", (event) => {
      const direction = arrowDirection(event);
      if (direction) {
        nextItem(items, item, direction).element.focus();
        event.preventDefault();
      } else if (event.key === "Enter" || event.key === " ") {
        const takeFocus = true;
        openCard(item, fillCard, takeFocus);
        event.preventDefault();
      }
    });
  }
  picture.addEventListener("click", (event) => {
    const item = hitTest?.(event) ?? clickedItem(items, event);
    if (item) {
      openCard(item, fillCard);
    } else {
      closeCard();
    }
  });
  setTabStop(items, items[0]);
}

function setTabStop(items, stop) {
  for (const item of items) item.element.setAttribute("tabindex", item === stop ? 0 : -1);
}

/** Moves a picture's tab stop to its first visible item, if the one that had it is now hidden. */
function keepTabStopVisible(items) {
  const visible = visibleItems(items);
  const isStopVisible = visible.some((item) => item.element.tabIndex === 0);
  if (!isStopVisible) setTabStop(items, visible[0]);
}

/** Returns the item that a click is on, or else the nearest within reach, or else undefined. */
function clickedItem(items, event) {
  const directHit = items.find((item) => item.element.contains(event.target));
  if (directHit) return directHit;
  return cheapest(visibleItems(items), (item) => {
    const centre = centreOnScreen(item);
    const distance = Math.hypot(centre.x - event.clientX, centre.y - event.clientY);
    return distance <= CLICK_REACH ? distance : Infinity;
  });
}

/** Returns the nearest visible item in a direction, or the current item if there is none. */
function nextOnScreen(items, current, direction) {
  const origin = centreOnScreen(current);
  const next = cheapest(visibleItems(items), (item) => {
    const centre = centreOnScreen(item);
    const dx = centre.x - origin.x;
    const dy = centre.y - origin.y;
    const isHorizontal = direction.x !== 0;
    const ahead = isHorizontal ? dx * direction.x : dy * direction.y;
    const sideways = Math.abs(isHorizontal ? dy : dx);
    // Items in one row or column can differ by a fraction of a pixel.
    return ahead > 0.5 ? ahead + SIDEWAYS_COST * sideways : Infinity;
  });
  return next ?? current;
}

/** Returns the next item in the list for right or down, and the previous for left or up. It wraps around. */
function nextInList(items, current, direction) {
  const index = items.indexOf(current) + direction.x + direction.y;
  return items.at(index % items.length);
}

/** Returns the first item of the lowest cost, or undefined if every cost is infinite. */
function cheapest(items, costOf) {
  let best;
  let bestCost = Infinity;
  for (const item of items) {
    const cost = costOf(item);
    if (cost < bestCost) {
      best = item;
      bestCost = cost;
    }
  }
  return best;
}

function visibleItems(items) {
  return items.filter((item) => !item.element.classList.contains("hidden"));
}

function centreOnScreen(item) {
  const box = item.element.getBoundingClientRect();
  return { x: box.x + box.width / 2, y: box.y + box.height / 2 };
}
