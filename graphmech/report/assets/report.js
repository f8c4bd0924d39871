// A link opens the section that it leads to, and a click shows a picture at its full size.
function reveal(hash) {
  const target = document.getElementById(decodeURIComponent(hash.slice(1)));
  target?.closest("details")?.setAttribute("open", "");
  target?.scrollIntoView();
}
addEventListener("load", () => reveal(location.hash));
addEventListener("click", ({ target }) => {
  if (target.matches("a[href^='#']")) reveal(target.hash);
  else if (target.matches("details a")) {
    // The address keeps the place, so that the browser's Back finds it again.
    const marks = [...target.closest("details").querySelectorAll("h3[id]")];
    const above = marks.findLast((mark) => mark.compareDocumentPosition(target) & Node.DOCUMENT_POSITION_FOLLOWING);
    history.replaceState(null, "", `#${(above ?? target.closest("details")).id}`);
  }
  if (target.matches("figure img")) target.classList.toggle("full");
});
