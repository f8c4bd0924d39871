// The behaviour of a report: a link opens the folded section that it leads to, the browser's Back
// returns to the place that was left, and a click shows a picture at its full size.

// Opens the section that holds the element of a hash such as "#accuracy", and returns that element.
function unfold(hash) {
  const target = document.getElementById(decodeURIComponent(hash.slice(1)));
  target?.closest("details")?.setAttribute("open", "");
  return target;
}

// Puts the place of a link to another page in the address, so that Back reveals that place again.
// The place is the last heading above the link, or else the link's section.
function rememberPlace(link) {
  const section = link.closest("details");
  const headings = [...section.querySelectorAll("h3[id]")];
  const isAboveLink = (heading) => heading.compareDocumentPosition(link) & Node.DOCUMENT_POSITION_FOLLOWING;
  const place = headings.findLast(isAboveLink) ?? section;
  history.replaceState(null, "", `#${place.id}`);
}

addEventListener("load", () => unfold(location.hash)?.scrollIntoView());
addEventListener("click", ({ target }) => {
  if (target.matches("a[href^='#']")) {
    // The browser does the scrolling, after it has noted the place to which Back will return.
    unfold(target.hash);
  } else if (target.matches("details a")) {
    rememberPlace(target);
  } else if (target.matches("figure img")) {
    target.classList.toggle("full");
  }
});
