// Starting the page, and the switch between its views. The address keeps the view for a reload.

const views = [...byId("views").children];

function showView(name) {
  for (const button of views) {
    button.setAttribute("aria-pressed", button.dataset.view === name);
    byId(`${button.dataset.view}-view`).hidden = button.dataset.view !== name;
  }
  document.querySelectorAll(".wide:has(#trace, #circuit, #map)").forEach((wide) => {
    wide.scrollLeft = wide.scrollWidth;
    const wrong = wide.querySelector(".astray")?.getBoundingClientRect();
    if (wrong) wide.scrollLeft -= Math.max(0, wide.getBoundingClientRect().left + 20 - wrong.left);
  });
  closeCard();
  if (name === "program" && data.program) showLine(shownLine);
  else if (name === "rounds") showRound(shownRound);
  else markGraph();
}

startGraph();
if (data.program) startProgram();
if (circuit) startCircuit();
if (rounds) startRounds();
if (data.trace) startTrace();
for (const { dataset } of views) {
  document.querySelector(`[data-view=${dataset.view}]`).addEventListener("click", () => {
    if (location.protocol !== "about:") history.replaceState(null, "", `#${dataset.view}`);
    showView(dataset.view);
  });
}
addEventListener("keydown", (event) => event.key === "Escape" && closeCard());
showView(views.find((button) => `#${button.dataset.view}` === location.hash)?.dataset.view ?? byId("views").dataset.first);
