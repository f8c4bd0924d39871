// A link opens the section that it leads to, and a click shows a picture at its full size.
function reveal(hash) {
  const target = document.getElementById(decodeURIComponent(hash.slice(1)));
  target?.closest("details")?.setAttribute("open", "");
  target?.scrollIntoView();
}
addEventListener("load", () => reveal(location.hash));
addEventListener("click", ({ target }) => {
  if (target.matches("a[href^='#']")) reveal(target.hash);
  if (target.matches("figure img")) target.classList.toggle("full");
});
