// What the runs' quantities and analyses declare: plots, overlaid across runs, and tables.

const LINE_STYLES = {
  solid: { mode: "lines+markers", dash: "solid", symbol: "circle" },
  dotted: { mode: "lines+markers", dash: "dot", symbol: "square" },
  dashed: { mode: "lines+markers", dash: "dash", symbol: "triangle-up" },
  dashdot: { mode: "lines+markers", dash: "dashdot", symbol: "triangle-down" },
  points: { mode: "markers", symbol: "circle" },
  crosses: { mode: "markers", symbol: "x" },
};

const sectionOf = (run, title) => data.runs[run].sections.find((each) => each.title === title);

function declaredTraces(dim, run, declared) {
  const { color, name } = style(dim, run);
  return declared.lines.map((line, at) => {
    const { mode, dash, symbol } = LINE_STYLES[line.style];
    const label = `${name}: ${plain(line.name)}`;
    const reach = (ends, sign) => line.y.map((y, i) => (y == null || ends[i] == null ? null : sign * (ends[i] - y)));
    return {
      name: label,
      legendgroup: label,
      showlegend: declared.lines.findIndex((each) => each.name === line.name) === at,
      mode,
      x: line.x,
      y: line.y,
      text: line.y.map((y, i) => [label, plain(line.labels?.[i] ?? ""), `${line.x[i]}: ${y}`].filter(Boolean).join("<br>")),
      hoverinfo: "text",
      line: { color, dash, width: 1.5 },
      marker: { color, symbol, size: 5 },
      ...(line.low && { error_y: { array: reach(line.high, 1), arrayminus: reach(line.low, -1), color, thickness: 1, width: 0 } }),
    };
  });
}

function drawSection(title, chosen) {
  const runs = [...data.runs.keys()].filter((run) => sectionOf(run, title));
  const within = section(title, sectionOf(runs[0], title).reading);
  for (const [caption, members] of facets(data.dims, chosen, runs)) {
    const row = plotRow(within, caption, members, { slides: false });
    const plots = members.flatMap((run) => sectionOf(run, title).plots.map((declared) => ({ run, declared })));
    const inView = plots.filter(({ declared }) => [null, choice.view].includes(declared.view));
    for (const alike of groupBy(inView, ({ declared }) => declared.title).values()) {
      const { x, y, log_x, log_y, from_zero } = alike[0].declared;
      const yaxis = log_y ? { type: "log", exponentformat: "power" } : { rangemode: from_zero ? "tozero" : "normal" };
      const traces = alike.flatMap(({ run, declared }) => declaredTraces(chosen, run, declared));
      plot(row, traces, { x, y, legend: chosen.title, xaxis: log_x ? { type: "log" } : {}, yaxis });
    }
    for (const image of members.flatMap((run) => sectionOf(run, title).images)) {
      add(add(row.element, "figure"), "img", { src: `data:image/png;base64,${image}`, alt: title });
    }
  }
}

// Its rows are made only when it is opened, since a large sweep has hundreds of tables.
function drawTable(parent, run, { meanings, columns }) {
  const folded = add(parent, "details");
  add(folded, "summary", { textContent: data.dims.map((dim) => dim.captions[run]).join(", ") });
  folded.addEventListener("toggle", () => {
    const table = add(folded, "table", { className: "numbers" });
    const names = Object.keys(columns);
    const head = add(table, "tr");
    names.forEach((name, i) => add(head, "th", { textContent: name, title: meanings[i] }));
    for (const i of columns[names[0]].keys()) {
      const line = add(table, "tr");
      for (const name of names) add(line, "td", { textContent: columns[name][i] ?? "" });
    }
  }, { once: true });
}

function drawDeclared(chosen) {
  const titles = new Set(data.runs.flatMap((run) => run.sections.map((each) => each.title)));
  for (const title of titles) drawSection(title, chosen);

  const tables = data.runs.flatMap((each, run) => Object.entries(each.tables).map(([name, table]) => ({ run, name, table })));
  if (tables.length) section("Tables", "As each run stores them. A column's heading shows its meaning.");
  for (const [name, alike] of groupBy(tables, (each) => each.name)) {
    const folded = add($("plots"), "details", { className: "tables" });
    add(folded, "summary", { textContent: `${alike.at(-1).table.title} (${name}.csv)` });
    for (const { run, table } of alike) drawTable(folded, run, table);
  }
}
