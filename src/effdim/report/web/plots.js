"use strict";
// What every section uses: the data, the choices, and drawing, exporting and printing a plot.

const $ = (id) => document.getElementById(id);
const DEPTH = "Relative depth (detached: final norm)";
let data;
const choice = { metric: "", view: "", colour: "", threshold: "", depth: "", runs: "" };

// Plotly reads a subset of HTML in its labels, and "%{" in its hover templates.
const plain = (text) =>
  String(text).replace(/&/g, "&amp;").replace(/</g, "&lt;").replace(/>/g, "&gt;").replace(/%\{/g, "&#37;{");
const stored = (number) => JSON.parse(data.series[number]);
const hasThreshold = () => data.thresholdMetrics.includes(choice.metric);

function add(parent, tag, properties) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

function groupBy(items, key) {
  const groups = new Map();
  for (const item of items) groups.set(key(item), [...(groups.get(key(item)) ?? []), item]);
  return groups;
}

// Plots are drawn as they scroll near, since a large sweep has hundreds.
const pending = new Map();

function drawNow(box) {
  pending.get(box)?.();
  pending.delete(box);
}

const onScreen = new IntersectionObserver(
  (entries) => entries.filter((entry) => entry.isIntersecting).forEach((entry) => drawNow(entry.target)),
  { rootMargin: "1500px" },
);

window.addEventListener("beforeprint", () => {
  for (const box of [...pending.keys()]) drawNow(box);
  for (const folded of document.querySelectorAll("details")) folded.open = true;
});

function clear(parent) {
  for (const box of parent.querySelectorAll(".plot")) {
    if (!pending.delete(box)) Plotly.purge(box);
    onScreen.unobserve(box);
  }
  parent.replaceChildren();
}

function section(title, aside) {
  add($("plots"), "h2", { textContent: title });
  add($("plots"), "p", { className: "aside", textContent: aside });
  return { title, aside };
}

// A row of plots. It knows what an exported plot must say about itself.
function plotRow(within, caption, members, { parent = $("plots"), cautions = [], slides = true } = {}) {
  if (caption) add(parent, "h3", { textContent: caption });
  for (const text of new Set(cautions)) add(parent, "p", { className: "caution", textContent: text });
  const runs = members.map((run) => data.runs[run]);
  const shared = runs[0]?.settings.filter((each) => runs.every((run) => run.settings.includes(each))) ?? [];
  const thresholds = (slides && choice.threshold) || [...new Set(runs.map((run) => run.threshold))].join(", ");
  const settings = [`view ${choice.view}`, ...shared, `threshold ${thresholds}`, caption].filter(Boolean);
  return { ...within, settings: settings.join("; "), element: add(parent, "div", { className: "row" }) };
}

function plot(row, traces, { x, y, legend = "", xaxis = {}, yaxis = {} }) {
  const figure = add(row.element, "figure");
  const box = add(figure, "div", { className: "plot" });
  const layout = () => ({
    margin: { l: 60, r: 15, t: 30, b: 45 },
    legend: { font: { size: 11 }, title: { text: plain(legend), font: { size: 11 } } },
    hovermode: "closest",
    showlegend: traces.some((trace) => trace.showlegend),
    xaxis: { title: { text: plain(x) }, zeroline: false, ...structuredClone(xaxis) },
    yaxis: { title: { text: plain(y) }, automargin: true, ...structuredClone(yaxis) },
  });
  const config = { responsive: true, displaylogo: false, showSendToCloud: false, modeBarButtonsToRemove: ["toImage"] };
  pending.set(box, () => Plotly.newPlot(box, traces, layout(), config));
  onScreen.observe(box);
  const message = add(figure, "figcaption");
  add(figure, "button", { textContent: "SVG", title: "Export this plot", onclick: () => exportPlot(box, row, y, message) });
}

async function exportPlot(box, row, what, message) {
  // A sandboxed frame drops a download without telling its page.
  if (window.self !== window.top && window.origin === "null") {
    message.textContent = "This frame blocks downloads. Download report.html, open it, and export there.";
    return;
  }
  drawNow(box);
  const lines = [row.settings, row.aside].flatMap((text) => text.match(/\S.{0,125}(?=\s|$)|\S+/g));
  const title = { text: plain(`${row.title}: ${what}`), subtitle: { text: lines.map(plain).join("<br>"), font: { size: 11 } } };
  const layout = {
    ...box.layout,
    title: { ...title, x: 0.02, y: 0.95, yanchor: "top" },
    margin: { l: 70, r: 20, t: 75 + 15 * lines.length, b: 50 },
  };
  const url = await Plotly.toImage({ data: box.data, layout }, { format: "svg", width: 860, height: 540 });
  const link = add(document.body, "a", { href: url, download: `${row.title} ${what}.svg`.replace(/[^\w.]+/g, "_") });
  link.click();
  link.remove();
}

// One range for comparable panels, from 0 or through it.
function sharedRange(traces) {
  let [least, most, isSigned] = [0, 0, false];
  for (const trace of traces) {
    trace.y.forEach((y, i) => {
      if (y == null) return;
      isSigned ||= y < 0 && !trace.fill;
      least = Math.min(least, y - (trace.error_y?.arrayminus[i] ?? 0));
      most = Math.max(most, y + (trace.error_y?.array[i] ?? 0));
    });
  }
  const margin = 0.05 * (most - least || 1);
  return { isSigned, whole: [least - margin, most + margin], fromZero: [0, most + margin] };
}

// Runs that differ only in `chosen`, by the caption of what they share.
function facets(dims, chosen, runs) {
  const others = dims.filter((dim) => dim !== chosen);
  const order = (a, b) => [...others, chosen].map((dim) => dim.ranks[a] - dim.ranks[b]).find((d) => d) ?? 0;
  const groups = groupBy([...runs].sort(order), (run) => others.map((dim) => dim.captions[run]).join(", "));
  // With the slider set, runs that differed only in threshold are the same.
  const distinct = (members) => [...groupBy(members, (run) => chosen.labels[run]).values()].map(([run]) => run);
  return [...groups].map(([caption, members]) => [caption, distinct(members)]);
}

function style(dim, run) {
  return { color: dim.colours[dim.ranks[run]], name: plain(dim.names[run]) };
}
