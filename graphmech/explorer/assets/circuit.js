// The Causal circuit tab. `data.circuit` comes from circuit_view.py.
//
// A site is an attention head or an MLP at one position. A link's `source` and `target` are indices of
// sites, or null where it starts at the model's input or ends at its output.

const circuit = data.circuit;
const HEAD_INPUTS = ["query", "key", "value"];

function startCircuit() {
  const picture = byId("circuit");
  attachElements(circuit.sites, picture, "site");
  attachElements(circuit.links, picture, "link");
  makeSelectable(picture, circuit.sites, fillSiteCard);
  selectionListeners.push(updateCircuitPicture);
}

/** Shows the strong links. If a site is selected, it shows all of that site's links and fades the rest. */
function updateCircuitPicture() {
  const selectedIndex = circuit.sites.indexOf(selectedItem);
  const isSiteSelected = selectedIndex >= 0;
  for (const link of circuit.links) {
    const touchesSelected = link.source === selectedIndex || link.target === selectedIndex;
    link.element.classList.toggle("hidden", !link.strong && !touchesSelected);
    link.element.classList.toggle("faded", isSiteSelected && !touchesSelected);
  }
  for (const site of circuit.sites) site.element.classList.toggle("selected", site === selectedItem);
}

function fillSiteCard(site) {
  const score = signed(site.score);
  const inLoop = site.loop ? `, in ${site.loop}` : "";
  add(card, "p", {}, `It runs at ${describePosition(site.position)}${inLoop}.`);
  add(card, "p", {}, `Its score, an estimate of the share of the change that it carries, is ${score}.`);
  if (site.looks?.length) addHeadAttention(site);

  const index = circuit.sites.indexOf(site);
  const inputs = circuit.links.filter((link) => link.target === index);
  const outputs = circuit.links.filter((link) => link.source === index);
  addSiteLinks("Inputs", inputs, "source");
  addSiteLinks("Outputs", outputs, "target");
  if (site.features) addMlpFeatures(site);
}

function addHeadAttention(site) {
  const attended = site.looks.map(({ edge, position, weight }) => {
    const name = edge === undefined ? describePosition(position) : `the edge ${describeEdge(edge)}`;
    return `${name} by ${weight.toFixed(2)}`;
  });
  add(card, "p", { class: "looks" }, `In this prompt it looks at ${attended.join(", ")}.`);
}

/** Adds a table of links. `farEnd` says which end of them, "source" or "target", the table names. */
function addSiteLinks(title, links, farEnd) {
  if (links.length === 0) return;
  add(card, "h4", {}, `${title}, with the exact effect of patching each`);
  const table = add(card, "table");
  for (const link of links) {
    const otherSite = circuit.sites[link[farEnd]];
    addLinkRow(table, {
      name: otherSite ? otherSite.name : describeInputOrOutput(link, farEnd),
      onOpen: otherSite ? () => openCard(otherSite, fillSiteCard) : null,
      note: HEAD_INPUTS.includes(link.enters) ? `by ${link.enters}` : "",
      value: link.effect,
    });
  }
}

/** Returns the name of a link's end that is no site. */
function describeInputOrOutput(link, end) {
  if (end === "source") {
    const input = circuit.edited.includes(link.position) ? "the edited token" : "the thought";
    return `${input} ${describePosition(link.position)}`;
  }
  if (link.enters === "thought") return `the next thought, ${describePosition(link.position + 1)}`;
  return "the output";
}

function addMlpFeatures(site) {
  add(card, "h4", {}, "Its score, by feature");
  site.features.forEach((feature, rank) => {
    const details = add(card, "details", { class: "feature" });
    details.open = rank === 0;
    let title = `${signed(feature.score)} ${feature.name}`;
    if (feature.card?.telling) title += `: ${feature.card.label}`; // only a label that beats chance
    add(details, "summary", {}, title);
    if (feature.card) {
      addFeatureDescription(details, feature.card);
    } else {
      add(details, "p", {}, "It never fired on the examples that pick the labels.");
    }
  });
  const others = signed(site.others);
  const error = signed(site.error);
  add(card, "p", { class: "quiet" }, `Other features give ${others}, and what no feature explains ${error}.`);
}
