"use strict";
// Genes and edges are positions in the columns of `data`. Edges come strongest first.
// Only one neighbourhood is ever drawn, so the size of the whole network hardly matters.
const MOST_GENES = 120, MOST_LINES = 240, MOST_ROWS = 200, MOST_MATCHES = 10, LONGEST_LABEL = 24;

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const { names, source, target, colours, stability } = data;
const positions = new Map(names.map((name, gene) => [name, gene]));
const lowerNames = names.map((name) => name.toLowerCase());
const edgesOf = names.map(() => []);
source.forEach((gene, edge) => {
  edgesOf[gene].push(edge);
  edgesOf[target[edge]].push(edge);
});
const topHub = data.degree.reduce((best, degree, gene) => (degree > data.degree[best] ? gene : best), 0);
let centre = topHub;

const otherEnd = (edge, gene) => (source[edge] === gene ? target[edge] : source[edge]);
const sign = (edge) => (data.r[edge] > 0 ? "positive" : data.r[edge] < 0 ? "negative" : "ink");
const count = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;
const percent = (share) => (share === null ? "–" : `${Math.round(100 * share)}%`);
const correlation = (r) => (r === null ? "–" : r.toFixed(2));
const pValue = (p) => (p === null ? "–" : p < 1e-300 ? "<1e-300" : p < 0.001 ? p.toExponential(1) : p.toPrecision(2));
const address = (gene) => `#gene=${encodeURIComponent(names[gene])}`;

// Strings are appended as text, so a name is never parsed as markup.
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}
const geneLink = (gene) => element("a", { className: "gene", href: address(gene), title: names[gene] }, names[gene]);

const network = new vis.Network(byId("canvas"), {}, {
  // A label beside its node would hide arrowheads.
  nodes: { shape: "box", margin: 6, font: { face: "system-ui, sans-serif", color: colours.ink }, scaling: { label: { drawThreshold: 1 } } },
  edges: { smooth: false, selectionWidth: 2, hoverWidth: 1, arrowStrikethrough: false },
  layout: { improvedLayout: false, randomSeed: 1 },
  interaction: { hover: true, selectConnectedEdges: false },
  physics: {
    solver: "forceAtlas2Based",
    forceAtlas2Based: { springLength: 70, gravitationalConstant: -55, centralGravity: 0.012, springConstant: 0.15, avoidOverlap: 0.3 },
    stabilization: { iterations: 200, updateInterval: 20, fit: false },
  },
});
network.on("stabilizationIterationsDone", () => {
  network.setOptions({ physics: { enabled: false } });
  network.fit({ maxZoomLevel: 1.2 });
  byId("canvas").ariaBusy = "false";
});
network.on("click", ({ nodes, edges }) => {
  if (nodes.length) location.hash = address(nodes[0]);
  else if (edges.length) showEvidence(edges[0]);
});

// Breadth first, so a cap drops the farthest genes and the weakest edges.
function neighbourhood(radius) {
  const steps = new Map([[centre, 0]]), lines = new Set();
  let cut = false;
  for (const [gene, step] of steps) {
    if (step >= radius) break;
    cut ||= edgesOf[gene].length < data.degree[gene];
    for (const edge of edgesOf[gene]) {
      const other = otherEnd(edge, gene);
      if (steps.has(other)) continue;
      if (steps.size === MOST_GENES) cut = true;
      else {
        steps.set(other, step + 1);
        lines.add(edge);
      }
    }
  }
  if (radius === Infinity) names.forEach((_, gene) => steps.has(gene) || steps.set(gene, radius));
  const among = [...steps.keys()].flatMap((gene) => edgesOf[gene].filter((edge) => source[edge] === gene && steps.has(target[edge])));
  for (const edge of among.sort((a, b) => a - b)) if (lines.size < MOST_LINES) lines.add(edge);
  return { steps, lines: [...lines], cut: cut || lines.size < among.length };
}

function draw() {
  const { steps, lines, cut } = neighbourhood(Number(byId("radius").value));
  const nodes = [...steps].map(([gene, step]) => {
    const color = { background: step === 0 ? colours.centre : step === 1 ? colours.gene : "white", border: colours.ink };
    const letters = [...names[gene]];
    const label = letters.length > LONGEST_LABEL ? `${letters.slice(0, LONGEST_LABEL).join("")}…` : names[gene];
    return { id: gene, label, font: { size: step === 0 ? 22 : 17 }, color: { ...color, highlight: color, hover: color } };
  });
  const edges = lines.map((edge) => {
    const color = colours[sign(edge)];
    return {
      id: edge,
      from: source[edge],
      to: target[edge],
      arrows: { to: { enabled: Boolean(data.directed[edge]), scaleFactor: 0.75 } },
      dashes: data.conflict[edge] ? [5, 6] : false,
      width: 1 + 3 * Math.abs(data.r[edge]),
      color: { color, highlight: color, hover: color },
    };
  });
  byId("canvas").ariaBusy = "true";
  network.setData({ nodes: [], edges: [] }); // or turning physics on would set the last drawing moving
  network.setOptions({ physics: { enabled: true } });
  network.setData({ nodes, edges });
  const shown = `${count(nodes.length, "gene")} and ${count(edges.length, "edge")}`;
  byId("status").textContent = cut ? `Too many to draw: showing the nearest and strongest, ${shown}` : shown;
}

function showEvidence(edge) {
  const [from, to] = [names[source[edge]], names[target[edge]]];
  const facts = [["Partial correlation", correlation(data.r[edge])], ["p-value", pValue(data.p[edge])]];
  if (stability?.frequency[edge] === null) facts.push(["Stability", "not among the resamples' edges"]);
  else if (stability) {
    const [found, forward, backward, undirected] = ["frequency", "forward", "backward", "undirected"].map((key) => percent(stability[key][edge]));
    facts.push(["Stability", `found in ${found} of resamples`], ["Direction", `${forward} →, ${backward} ←, ${undirected} unknown`]);
  }
  const reading = data.directed[edge] ? `If the assumptions hold, ${from} causes ${to}.` : "Linked, but the direction is unknown.";
  byId("evidence").replaceChildren(
    element("h3", {}, geneLink(source[edge]), data.directed[edge] ? " → " : " — ", geneLink(target[edge])),
    element("p", {}, reading, data.conflict[edge] ? " The evidence on its direction is in conflict." : ""),
    element("dl", {}, ...facts.flatMap(([name, value]) => [element("dt", {}, name), element("dd", {}, value)])),
  );
  for (const row of byId("neighbours").rows) row.classList.toggle("chosen", row.edge === edge);
  network.selectEdges(network.getConnectedEdges(source[edge]).filter((drawn) => drawn === edge));
}

function listNeighbours() {
  const edges = edgesOf[centre], degree = data.degree[centre];
  const marks = edges.map((edge) => (!data.directed[edge] ? "—" : source[edge] === centre ? "→" : "←"));
  const rows = edges.slice(0, MOST_ROWS).map((edge, row) => {
    const choose = () => showEvidence(edge);
    return element(
      "tr", { edge, tabIndex: 0, onclick: choose, onfocus: choose },
      element("td", {}, marks[row]),
      element("td", {}, geneLink(otherEnd(edge, centre))),
      element("td", { className: `number ${sign(edge)}` }, correlation(data.r[edge])),
      element("td", { className: "number" }, pValue(data.p[edge])),
      ...(stability ? [element("td", { className: "number" }, percent(stability.frequency[edge]))] : []),
    );
  });
  const [causes, effects, unknown] = ["←", "→", "—"].map((kind) => marks.filter((mark) => mark === kind).length);
  byId("gene").textContent = names[centre];
  byId("relations").textContent =
    !degree ? "No edges"
    : rows.length < degree ? `${count(degree, "edge")}, with ${rows.length} of the strongest listed`
    : `${count(causes, "inferred cause")} (←), ${count(effects, "effect")} (→), ${unknown} undirected`;
  byId("neighbours").replaceChildren(...rows);
  byId("evidence").replaceChildren();
  if (edges.length) showEvidence(edges[0]);
}

// The gene is in the address, so Back works and a view can be bookmarked.
function showGene() {
  const name = new URLSearchParams(location.hash.slice(1)).get("gene");
  if (name === null && location.hash && byId("gene").textContent) return; // a link to a section
  centre = positions.get(name) ?? topHub;
  draw();
  listNeighbours();
}

function suggest() {
  const typed = byId("search").value.trim(), query = typed.toLowerCase();
  const ranks = [[], [], [], []];
  if (query) {
    lowerNames.forEach((name, gene) => {
      if (name.includes(query)) ranks[names[gene] === typed ? 0 : name === query ? 1 : name.startsWith(query) ? 2 : 3].push(gene);
    });
  }
  const links = ranks.flat().slice(0, MOST_MATCHES).map(geneLink);
  byId("matches").replaceChildren(...(links.length ? links : [element("span", { className: "quiet" }, "No gene matches")]));
  byId("matches").hidden = !query;
}

byId("search").addEventListener("input", suggest);
byId("search").addEventListener("keydown", ({ key }) => key === "Enter" && byId("matches").querySelector("a")?.click());
byId("radius").addEventListener("change", draw);
document.addEventListener("click", (event) => {
  if (event.target.closest("a.gene")) byId("network").scrollIntoView({ block: "nearest" });
  if (event.target !== byId("search")) byId("matches").hidden = true;
});
// The view fills the window, so a plain wheel must still scroll the page.
byId("canvas").addEventListener("wheel", (event) => event.ctrlKey || event.metaKey || event.stopPropagation(), true);
window.addEventListener("hashchange", showGene);

if (names.length > MOST_GENES) byId("radius").lastElementChild.remove();
if (names.length <= MOST_GENES / 2) byId("radius").value = "Infinity";
else if (neighbourhood(2).steps.size > MOST_GENES / 2) byId("radius").value = "1";
showGene();
