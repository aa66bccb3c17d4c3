// The spectra, and what the runs' quantities and analyses declare: plots, overlaid across runs, and tables.

const FIRST_SPECTRA = 8;
const LINE_STYLES = {
  solid: { mode: "lines+markers", dash: "solid", symbol: "circle" },
  dotted: { mode: "lines+markers", dash: "dot", symbol: "square" },
  dashed: { mode: "lines+markers", dash: "dash", symbol: "triangle-up" },
  dashdot: { mode: "lines+markers", dash: "dashdot", symbol: "triangle-down" },
  points: { mode: "markers", symbol: "circle" },
  crosses: { mode: "markers", symbol: "x" },
};

const sectionOf = (run, title) => data.runs[run].sections.find((each) => each.title === title);

function declaredTraces(dim, run, declared, floor) {
  const color = data.dims.length === 1 ? style(dim, run).color : data.palette[run];
  const name = plain(data.names[run]);
  const raised = (y) => (y == null ? null : Math.max(y, floor));
  return declared.lines.map((line, at) => {
    const { mode, dash, symbol } = LINE_STYLES[line.style];
    const label = `${name}: ${plain(line.name)}`;
    const reach = (ends, sign) => line.y.map((y, i) => (y == null || ends[i] == null ? null : sign * (raised(ends[i]) - raised(y))));
    return {
      name: label,
      legendgroup: label,
      showlegend: declared.lines.findIndex((each) => each.name === line.name) === at,
      mode,
      x: line.x,
      y: line.y.map(raised),
      text: line.y.map((y, i) => [label, plain(line.labels?.[i] ?? ""), line.marked.includes(i) && plain(declared.marks), `${line.x[i]}: ${y}`].filter(Boolean).join("<br>")),
      hoverinfo: "text",
      line: { color, dash, width: 1.5 },
      marker: { color, symbol, size: line.y.map((_, i) => (line.marked.includes(i) ? 11 : mode === "markers" ? 7 : 5)) },
      ...(line.low && { error_y: { array: reach(line.high, 1), arrayminus: reach(line.low, -1), color: `${color}66`, thickness: 1.5, width: 0 } }),
    };
  });
}

// `alike` holds each run's plot of one title and view.
function plotDeclared(row, chosen, alike) {
  const { title, view, x, y, log_x, log_y, from_zero } = alike[0].declared;
  const lines = alike.flatMap(({ declared }) => declared.lines);
  const values = lines.flatMap((line) => line.y).filter((value) => value != null);
  const positive = values.filter((value) => value > 0);
  const isLog = log_y && positive.length > 0;
  // A logarithmic axis would drop a value of 0 or less, so those are drawn on a floor that says so.
  const floor = isLog ? positive.reduce((a, b) => Math.min(a, b)) / 10 : -Infinity;
  const traces = alike.flatMap(({ run, declared }) => declaredTraces(chosen, run, declared, floor));
  const xs = distinct(lines.flatMap((line) => line.x)).filter((value) => value != null);
  if (isLog && positive.length < values.length) {
    const ends = [Math.min(...xs), Math.max(...xs)];
    traces.push({ name: "0 or less", x: ends, y: [floor, floor], mode: "lines", line: { color: "#777", dash: "dash", width: 1 }, showlegend: true });
  }
  const guides = groupBy(alike.flatMap(({ declared }) => declared.guides), (guide) => JSON.stringify(guide));
  for (const [guide] of guides.values()) {
    const ends = { x: [Math.min(...xs), Math.max(...xs)], y: [guide.y, guide.y] };
    traces.push({ ...ends, name: plain(guide.name), mode: "lines", line: { color: "#777", dash: "dash", width: 1 }, showlegend: true });
  }
  const powers = distinct([...xs.filter((value) => Number.isInteger(Math.log2(value))), ...alike.flatMap(({ declared }) => declared.ticks)]);
  const areFewCounts = xs.every(Number.isInteger) && Math.max(...xs) - Math.min(...xs) < 8;
  plot(row, traces, {
    title,
    settings: [...(view ? [`view ${view}`] : []), `threshold ${row.thresholds}`],
    x,
    y,
    xaxis: log_x ? { type: "log", ...(powers.length > 1 && { tickvals: powers }) } : { ...(areFewCounts && { dtick: 1 }) },
    yaxis: isLog ? { type: "log" } : { rangemode: from_zero ? "tozero" : "normal" },
    ...(x === data.depth && byDepth(xs)),
  });
}

function drawSection(title, chosen) {
  const all = shownRuns().filter((run) => sectionOf(run, title));
  const runs = all.slice(0, FIRST_SPECTRA);
  const rest = all.length > runs.length ? ` These are the first ${runs.length} of ${all.length} runs: use the filters for others.` : "";
  section(title, sectionOf(runs[0], title).reading + rest);
  const row = plotRow({}, runs);
  const plots = runs.flatMap((run) => sectionOf(run, title).plots.map((declared) => ({ run, declared })));
  const inView = plots.filter(({ declared }) => [null, choice.view].includes(declared.view));
  if (plots.length && !inView.length) add(row.element, "p", { textContent: "These runs have it in another view." });
  for (const alike of groupBy(inView, ({ declared }) => declared.title).values()) plotDeclared(row, chosen, alike);
}

function drawSections(chosen, ofAnalyses) {
  const sections = shownRuns().flatMap((run) => data.runs[run].sections).filter((each) => each.isAnalysis === ofAnalyses);
  for (const title of distinct(sections.map((each) => each.title))) drawSection(title, chosen);
}

// Its rows are made only when it is opened, since a large sweep has hundreds of tables.
function drawTable(parent, run, { meanings, columns }) {
  const folded = add(parent, "details");
  add(folded, "summary", { textContent: data.names[run] });
  folded.addEventListener("toggle", () => {
    addTable(folded, columns).querySelectorAll("th").forEach((head, i) => (head.title = meanings[i]));
  }, { once: true });
}

function drawTables() {
  const tables = shownRuns().flatMap((run) => Object.entries(data.runs[run].tables).map(([name, table]) => ({ run, name, table })));
  if (tables.length) section("Tables", "As each run stores them. A column's heading shows its meaning.");
  for (const [name, alike] of groupBy(tables, (each) => each.name)) {
    const folded = add($("plots"), "details", { className: "tables" });
    add(folded, "summary", { textContent: `${alike.at(-1).table.title} (${name}.csv)` });
    for (const { run, table } of alike) drawTable(folded, run, table);
  }
}

function drawSpectra() {
  section("Spectra", `The text's own, in the layer nearest the chosen depth, for the first ${FIRST_SPECTRA} runs that are shown.`);
  // A spectrum depends on neither the threshold nor the control.
  const dims = data.dims.filter((dim) => dim.title !== "threshold" && dim.title !== "control");
  const all = [...groupBy([...data.runs.keys()], (run) => dims.map((dim) => dim.ranks[run]).join()).values()];
  const runs = all.map((alike) => alike.find((run) => isShown(run) && data.runs[run].spectra[choice.view])).filter((run) => run !== undefined);
  const nameOf = (run) => (dims.length === data.dims.length ? data.names[run] : captionOf(dims, run).words || data.runs[run].settings[0]);
  // By the run, and not by its place among those shown, which changes as others are hidden.
  const colourOf = (run) => (dims.length === 1 ? style(dims[0], run).color : data.palette[all.findIndex((alike) => alike.includes(run))]);
  const chosen = () => runs.slice(0, FIRST_SPECTRA);

  const label = add($("plots"), "label", { textContent: "Depth " });
  const lastDepth = Math.round(100 * data.finalNormDepth);
  const slider = add(label, "input", { id: "depth", type: "range", min: 0, max: lastDepth, value: choice.depth || 50 });
  const shown = add(label, "output");
  const parent = add($("plots"), "div", { id: "spectra" });

  function trace(index, part) {
    const run = data.runs[index];
    const { ranks, layers } = run.spectra[choice.view];
    const distance = (place) => Math.abs(run.depths[place] - slider.value / 100);
    const [place] = Object.keys(layers).sort((a, b) => distance(a) - distance(b));
    const name = plain(`${nameOf(index)}: ${run.names[place]}`);
    return { name, x: ranks, y: stored(layers[place])[part], mode: "lines", line: { color: colourOf(index) }, showlegend: true };
  }

  function draw() {
    clear(parent);
    shown.textContent = slider.value > (100 + lastDepth) / 2 ? ` ${FINAL_NORM}` : ` ${Math.min(slider.value, 100)}%`;
    const row = plotRow({}, chosen(), { parent });
    const shared = { reading: "Means over samples.", settings: [`view ${choice.view}`] };
    const logs = { xaxis: { type: "log" }, yaxis: { type: "log" } };
    const shares = chosen().map((run) => trace(run, 0));
    const sums = chosen().map((run) => trace(run, 1));
    plot(row, shares, { ...shared, ...logs, title: "Each component's share of the variance", x: "Component", y: "Variance (%)" });
    plot(row, sums, { ...shared, title: "The variance that the top components hold", x: "Components", y: "Cumulative variance (%)", yaxis: { range: [0, 102] } });
  }

  slider.oninput = () => {
    choose({ depth: slider.value });
    draw();
  };
  draw();
}
