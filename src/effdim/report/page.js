"use strict";

const $ = (id) => document.getElementById(id);
const FINAL_NORM_DEPTH = 1.08;
let data;

// Plotly reads a subset of HTML in its labels, and "%{" in its hover templates.
const plain = (text) =>
  String(text).replace(/&/g, "&amp;").replace(/</g, "&lt;").replace(/>/g, "&gt;").replace(/%\{/g, "&#37;{");

async function unpack() {
  const bytes = Uint8Array.from(atob($("data").textContent), (c) => c.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

function add(parent, tag, properties) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

// Plots are drawn as they scroll near, since a large sweep has hundreds.
const pending = new Map();
const onScreen = new IntersectionObserver(
  (entries) => {
    for (const { target, isIntersecting } of entries) {
      if (isIntersecting && pending.has(target)) {
        pending.get(target)();
        pending.delete(target);
      }
    }
  },
  { rootMargin: "1500px" },
);

function plot(row, traces, xTitle, yTitle, extra = {}) {
  const box = add(row, "div", { className: "plot" });
  const layout = {
    margin: { l: 60, r: 15, t: 30, b: 45 },
    legend: { font: { size: 11 }, title: { text: traces[0]?.meta?.key, font: { size: 11 } } },
    hovermode: "closest",
    showlegend: traces.some((trace) => trace.showlegend),
    xaxis: { title: { text: xTitle }, zeroline: false },
    yaxis: { title: { text: yTitle }, automargin: true, ...extra },
  };
  pending.set(box, () => Plotly.newPlot(box, traces, layout, { responsive: true, displaylogo: false, showSendToCloud: false }));
  onScreen.observe(box);
}

function section(title, aside) {
  add($("plots"), "h2", { textContent: title });
  add($("plots"), "p", { className: "aside", textContent: aside });
}

function facetRow(caption) {
  if (caption) add($("plots"), "h3", { textContent: caption });
  return add($("plots"), "div", { className: "row" });
}

// Runs that differ only in `chosen`, by the caption of what they share.
function facets(dims, chosen, runs) {
  const others = dims.filter((dim) => dim !== chosen);
  const rank = (dim, run) => dim.levels.indexOf(dim.labels[run]);
  const order = (a, b) => [...others, chosen].map((dim) => rank(dim, a) - rank(dim, b)).find((d) => d) ?? 0;
  const groups = new Map();
  for (const run of [...runs].sort(order)) {
    const caption = others.map((dim) => dim.captions[run]).join(", ");
    const group = groups.get(caption) ?? [];
    // With the slider set, runs that differed only in threshold are the same.
    if (!group.some((other) => chosen.labels[other] === chosen.labels[run])) group.push(run);
    groups.set(caption, group);
  }
  return groups;
}

function series(index, condition, threshold = Number($("threshold").value)) {
  const run = data.runs[index];
  const at = (slot) => run.series[[$("view").value, $("metric").value, slot, condition].join("|")];
  const found = at("") ?? at(threshold < 0 ? run.threshold : threshold);
  if (found === undefined) return null;
  const [mean, half, p] = JSON.parse(data.series[found]);
  return mean.length ? { mean, half, p } : null;
}

function hover(run, values, i) {
  const layer = run.layers[i];
  const name = layer === 0 ? "embedding" : layer > run.blocks ? "final norm" : `block ${layer}`;
  const half = values.half[i] == null ? "" : ` ± ${values.half[i]}`;
  return `${name}: ${values.mean[i]}${half}${values.p[i] == null ? "" : `, p = ${values.p[i]}`}`;
}

function style(dim, index) {
  const label = dim.labels[index];
  return { color: dim.colours[dim.levels.indexOf(label)], name: plain(label) };
}

function curves(dim, index, condition) {
  const run = data.runs[index];
  const values = series(index, condition);
  if (!values) return [];
  const { color, name } = style(dim, index);
  const x = run.layers.map((layer) => (layer > run.blocks ? FINAL_NORM_DEPTH : layer / run.blocks));
  const all = [...x.keys()];
  const blocks = all.filter((i) => run.layers[i] <= run.blocks);
  const shared = { name, legendgroup: name, showlegend: false, meta: { key: dim.key } };
  const points = (chosen) => ({
    ...shared,
    x: chosen.map((i) => x[i]),
    y: chosen.map((i) => values.mean[i]),
    text: chosen.map((i) => `${name}, ${condition}<br>${hover(run, values, i)}`),
    hoverinfo: "text",
    marker: {
      color,
      size: chosen.map((i) => (values.p[i] != null && values.p[i] < data.level ? 11 : 5)),
      symbol: chosen.map((i) =>
        values.p[i] != null && values.p[i] < data.level ? "star" : condition === "control" ? "square-open" : "circle"),
      opacity: 1,
      line: { width: condition === "control" ? 1 : 0, color },
    },
  });
  // A band for each stretch of layers that has an interval.
  const band = { x: [], y: [] };
  for (const stretch of blocks.map((i) => (values.half[i] == null ? "|" : `${i} `)).join("").split("|")) {
    const up = stretch.split(" ").filter(Boolean).map(Number);
    const down = [...up].reverse();
    band.x.push(...up.map((i) => x[i]), ...down.map((i) => x[i]), null);
    band.y.push(...up.map((i) => values.mean[i] + values.half[i]), ...down.map((i) => values.mean[i] - values.half[i]), null);
  }
  const norm = all.slice(blocks.length);
  return [
    { ...shared, ...band, mode: "none", fill: "toself", fillcolor: `${color}26`, hoverinfo: "skip" },
    { ...points(blocks), mode: "lines+markers", showlegend: condition !== "control", line: { color, width: 2, dash: condition === "control" ? "dot" : "solid" } },
    { ...points(norm), mode: "markers", error_y: { array: norm.map((i) => values.half[i] ?? 0), color, thickness: 1, width: 0 } },
  ];
}

function drawProfiles(dims, chosen, runs) {
  section("Profiles", "Solid: real. Dotted: control. Bands: 95% intervals over samples. " +
    `Stars: p < ${data.level}, corrected across layers. The detached point is the final norm.`);
  if (!runs.length) add($("plots"), "p", { textContent: "No run has this metric in this view." });
  for (const [caption, members] of facets(dims, chosen, runs)) {
    const row = facetRow(caption);
    const of = (condition) => members.flatMap((run) => curves(chosen, run, condition));
    const lines = [...of("real"), ...of("control")];
    // An interval over few samples can reach far below 0, where no value lies.
    const signed = lines.some((trace) => trace.marker && trace.y.some((mean) => mean < 0));
    const range = { rangemode: "tozero", autorangeoptions: signed ? {} : { clipmin: 0 } };
    plot(row, lines, "Relative depth", $("metric").value, range);
    const gaps = of("gap");
    if (gaps.length) plot(row, gaps, "Relative depth", "Gap: real − control");
  }
}

function heatMap(dim, members, condition) {
  const layers = [...new Set(members.flatMap((run) => data.runs[run].layers))].sort((a, b) => a - b);
  const cells = (read) => members.map((index) => {
    const run = data.runs[index];
    const values = series(index, condition);
    return layers.map((layer) => (values && run.layers.includes(layer) ? read(run, values, run.layers.indexOf(layer)) : null));
  });
  return {
    type: "heatmap",
    x: layers,
    y: members.map((run) => plain(dim.labels[run])),
    z: cells((run, values, i) => values.mean[i]),
    text: cells(hover),
    hoverinfo: "y+text",
    colorbar: { title: { text: condition }, thickness: 12 },
    ...(condition === "gap" ? { colorscale: "RdBu", reversescale: true, zmid: 0 } : { colorscale: "Viridis" }),
  };
}

function drawHeatMaps(dims, runs) {
  for (const dim of dims) {
    const inSeries = runs.filter((run) => dim.ordered.includes(dim.labels[run]));
    const groups = [...facets(dims, dim, inSeries)].filter(([, members]) => members.length > 1);
    if (groups.length) section(`Layer by ${dim.key}`, `The mean of ${$("metric").value} over samples.`);
    for (const [caption, members] of groups) {
      const row = facetRow(caption);
      for (const condition of ["real", "gap"].filter((each) => members.some((run) => series(run, each)))) {
        plot(row, [heatMap(dim, members, condition)], "Layer", dim.key, { type: "category" });
      }
    }
  }
}

function ablationTraces(dim, index) {
  const { functional, ablation, blocks } = data.runs[index];
  const { color, name } = style(dim, index);
  const shared = { name, legendgroup: name, hoverinfo: "text", marker: { color }, showlegend: false, meta: { key: dim.key } };
  const sizes = ["functional_dim", "effdim"].map((column) => ({
    ...shared,
    mode: "lines+markers",
    x: functional.layer.map((layer) => layer / blocks),
    y: functional[column],
    text: functional.layer.map((layer, i) => `${name}<br>layer ${layer}: ${column} ${functional[column][i]}`),
    line: { color, dash: column === "effdim" ? "dot" : "solid" },
    showlegend: column !== "effdim",
  }));
  const damage = functional.layer.flatMap((layer) => ["top", "random"].map((subspace) => {
    const rows = [...ablation.k.keys()].filter((i) => ablation.layer[i] === layer && ablation.subspace[i] === subspace);
    return {
      ...shared,
      mode: "lines+markers",
      x: rows.map((i) => ablation.k[i]),
      y: rows.map((i) => ablation.kl[i]),
      text: rows.map((i) => `${name}<br>layer ${layer}, ${subspace} ${ablation.k[i]}: ${ablation.kl[i].toPrecision(3)} nats`),
      line: { color, width: 1 },
      marker: { color, symbol: subspace === "top" ? "circle" : "x" },
    };
  }));
  return { sizes, damage };
}

function drawAblations(chosen) {
  const runs = [...data.runs.keys()].filter((run) => data.runs[run].functional);
  if (!runs.length) return;
  section("Dimensions that the model needs", "Solid: functional dimensionality. Dotted: effdim of the same pooled " +
    "basis, at each run's own threshold. On the right, a line is a layer and a cross a random subspace.");
  for (const [caption, members] of facets(data.dims, chosen, runs)) {
    const row = facetRow(caption);
    const traces = members.map((run) => ablationTraces(chosen, run));
    plot(row, traces.flatMap((each) => each.sizes), "Relative depth", "Components", { rangemode: "tozero" });
    plot(row, traces.flatMap((each) => each.damage), "Components kept", "KL divergence (nats)", { type: "log" });
  }
}

function draw() {
  const scrolled = window.scrollY;
  for (const box of document.querySelectorAll(".js-plotly-plot")) Plotly.purge(box);
  pending.clear();
  onScreen.disconnect();
  $("plots").replaceChildren();

  const slider = Number($("threshold").value);
  const matters = $("metric").value.startsWith("effdim");
  $("threshold").disabled = !matters;
  $("shown").textContent = !matters ? "plays no part" : slider < 0 ? "each run's own" : data.thresholds[slider];
  let dims = data.dims.filter((dim) => dim.key !== "threshold" || (matters && slider < 0));
  if (!dims.length) {
    const same = data.runs.map(() => "all runs");
    dims = [{ key: "", labels: same, captions: same, levels: ["all runs"], ordered: [], colours: data.dims[0].colours }];
  }
  const wanted = data.dims[$("colour").selectedIndex];
  const runs = [...data.runs.keys()].filter((run) => series(run, "real"));
  drawProfiles(dims, dims.includes(wanted) ? wanted : dims[0], runs);
  drawHeatMaps(dims, runs);
  drawAblations(wanted);
  window.scrollTo(0, scrolled);
}

unpack().then((unpacked) => {
  data = unpacked;
  const choices = { metric: data.metrics, view: data.views, colour: data.dims.map((dim) => dim.key) };
  for (const [id, names] of Object.entries(choices)) {
    for (const name of names) add($(id), "option", { textContent: name, value: name });
  }
  $("threshold").max = data.thresholds.length - 1;
  $("controls").hidden = false;
  $("controls").addEventListener("input", draw);
  draw();
});
