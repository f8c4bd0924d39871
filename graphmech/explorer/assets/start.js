// Starts the page, and switches between its tabs.
//
// The button with data-view="circuit" opens the section with id="circuit-view", and so on.

/** A wrong edge is scrolled at least this many pixels into view. */
const WRONG_EDGE_MARGIN = 20;

const tabButtons = [...byId("views").children];

function startPage() {
  startGraph();
  if (data.program) startProgram();
  if (data.circuit) startCircuit();
  if (data.rounds) startRounds();
  if (data.trace) startTrace();

  for (const button of tabButtons) {
    button.addEventListener("click", () => {
      rememberTab(button.dataset.view);
      showTab(button.dataset.view);
    });
  }
  addEventListener("keydown", (event) => {
    if (event.key === "Escape") closeCard();
  });
  showTab(rememberedTab() ?? byId("views").dataset.first);
}

/** Writes the tab's name into the page's address, so that a reload opens the same tab. */
function rememberTab(name) {
  const hasAddress = location.protocol !== "about:"; // in a notebook's frame, it has none
  if (hasAddress) history.replaceState(null, "", `#${name}`);
}

function rememberedTab() {
  const names = tabButtons.map((button) => button.dataset.view);
  return names.find((name) => location.hash === `#${name}`);
}

function showTab(name) {
  for (const button of tabButtons) {
    const isOpen = button.dataset.view === name;
    button.setAttribute("aria-pressed", isOpen);
    byId(`${button.dataset.view}-view`).hidden = !isOpen;
  }
  for (const frame of document.querySelectorAll(".wide:has(#trace, #circuit, #map)")) {
    scrollToWhatMatters(frame);
  }
  closeCard();
  if (name === "program" && data.program) {
    showLine(shownLineIndex);
  } else if (name === "rounds") {
    showRound(shownRoundIndex);
  } else {
    markGraph(); // with no marks
  }
}

/** Scrolls a wide picture to its right end, where the output is, or as far back as a wrong edge lies. */
function scrollToWhatMatters(frame) {
  frame.classList.toggle("overflowing", frame.scrollWidth > frame.clientWidth);
  frame.scrollLeft = frame.scrollWidth;
  const wrongColumn = frame.querySelector(".astray");
  if (!wrongColumn) return;
  const leftLimit = frame.getBoundingClientRect().left + WRONG_EDGE_MARGIN;
  const hiddenBy = leftLimit - wrongColumn.getBoundingClientRect().left;
  if (hiddenBy > 0) frame.scrollLeft -= hiddenBy;
}

startPage();
