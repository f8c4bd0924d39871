// The causal circuit.

const circuit = data.circuit;

function startCircuit() {
  attach(circuit.sites, "#circuit", "site");
  attach(circuit.links, "#circuit", "link");
  selectable(byId("circuit"), circuit.sites, showSite);
  onSelection.push(() => {
    const number = circuit.sites.indexOf(selected);
    for (const link of circuit.links) {
      const touching = link.source === number || link.target === number;
      link.element.classList.toggle("hidden", !link.strong && !touching);
      link.element.classList.toggle("faded", number >= 0 && !touching);
    }
    circuit.sites.forEach((site) => site.element.classList.toggle("selected", site === selected));
  });
}

function showSite(site) {
  add(card, "p", {}, `Its score, an estimate of the share of the change that it carries, is ${signed(site.score)}.`);
  if (site.looks?.length) {
    add(card, "p", { class: "looks" }, `In this prompt it looks at ${site.looks.map(([at, weight]) => `${where(at)} by ${weight.toFixed(2)}`).join(", ")}.`);
  }
  const number = circuit.sites.indexOf(site);
  showWires("Inputs", circuit.links.filter((link) => link.target === number), "source");
  showWires("Outputs", circuit.links.filter((link) => link.source === number), "target");
  if (!site.features) return;
  add(card, "h4", {}, "Its score, by feature");
  for (const feature of site.features) {
    const details = add(card, "details", { class: "feature" });
    add(details, "summary", {}, `${signed(feature.score)} ${feature.name}${feature.card?.telling ? `: ${feature.card.label}` : ""}`);
    if (feature.card) addFeatureCard(details, feature.card);
    else add(details, "p", {}, "It never fired on the examples that pick the labels.");
  }
  card.querySelector("details")?.setAttribute("open", "");
  add(card, "p", { class: "quiet" }, `Other features give ${signed(site.others)}, and what no feature explains ${signed(site.error)}.`);
}

function endInWords(link, end) {
  if (end === "target") return link.enters === "thought" ? `the next thought, ${where(link.position + 1)}` : "the output";
  return `${circuit.edited.includes(link.position) ? "the edited token" : "the thought"} ${where(link.position)}`;
}

function showWires(title, links, end) {
  if (!links.length) return;
  add(card, "h4", {}, `${title}, with the exact effect of patching each`);
  const table = add(card, "table");
  for (const link of links) {
    const other = circuit.sites[link[end]], row = add(table, "tr");
    if (other) addButton(add(row, "td"), other.name, () => openCard(other, showSite));
    else add(row, "td", {}, endInWords(link, end));
    add(row, "td", { class: "quiet" }, ["mlp", "output", "thought"].includes(link.enters) ? "" : `by ${link.enters}`);
    addWeight(row, link.effect);
  }
}
