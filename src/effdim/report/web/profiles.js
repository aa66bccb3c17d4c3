// Profiles by layer, and how they move with a setting.

function summary(number, least = -Infinity, most = Infinity) {
  if (number === undefined) return null;
  const [mean, half, p] = stored(number);
  const end = (sign) => mean.map((y, i) => (half[i] == null ? null : Math.min(most, Math.max(least, y + sign * half[i]))));
  return mean.length ? { mean, half, p, low: end(-1), high: end(1) } : null;
}

function series(index, condition) {
  const run = data.runs[index];
  const number = run.series[[choice.view, choice.metric, hasThreshold() ? choice.threshold : "", condition].join("|")];
  if (!data.counts.includes(choice.metric)) return summary(number);
  return summary(number, condition === "gap" ? -run.width : 0, run.width);
}

function hover(name, values, i) {
  const half = values.half[i] == null ? "" : ` ± ${values.half[i]}`;
  return `${plain(name)}: ${values.mean[i]}${half}${values.p[i] == null ? "" : `, p = ${values.p[i]}`}`;
}

// A band, a line and a detached final norm. `places` are the run's layers that `values` has.
function curves(dim, index, condition, values, places = [...data.runs[index].layers.keys()]) {
  if (!values) return [];
  const run = data.runs[index];
  const { color, name } = style(dim, index);
  const x = places.map((at) => run.depths[at]);
  const [blocks, norm] = [(i) => x[i] <= 1, (i) => x[i] > 1].map((test) => [...x.keys()].filter(test));
  const isBanded = (i) => x[i] <= 1 && values.half[i] != null;
  const isReliable = (i) => values.p[i] != null && values.p[i] < data.level;
  const isControl = condition === "control";
  const shared = { name, legendgroup: name, showlegend: false };

  // A band for each stretch of layers that has an interval, and a bar for one that stands alone.
  const band = { x: [], y: [] };
  for (const first of blocks.filter((i) => isBanded(i) && !isBanded(i - 1))) {
    const up = [first];
    while (isBanded(up.at(-1) + 1)) up.push(up.at(-1) + 1);
    const down = [...up].reverse();
    band.x.push(...up.map((i) => x[i]), ...down.map((i) => x[i]), null);
    band.y.push(...up.map((i) => values.high[i]), ...down.map((i) => values.low[i]), null);
  }
  const hasBar = (i) => values.half[i] != null && (x[i] > 1 || !(isBanded(i - 1) || isBanded(i + 1)));
  const points = (chosen) => ({
    ...shared,
    x: chosen.map((i) => x[i]),
    y: chosen.map((i) => values.mean[i]),
    text: chosen.map((i) => `${name}, ${condition}<br>${hover(run.names[places[i]], values, i)}`),
    hoverinfo: "text",
    error_y: {
      array: chosen.map((i) => (hasBar(i) ? values.high[i] - values.mean[i] : null)),
      arrayminus: chosen.map((i) => (hasBar(i) ? values.mean[i] - values.low[i] : null)),
      visible: chosen.some(hasBar), symmetric: false, color, thickness: 1, width: 0,
    },
    marker: {
      color,
      size: chosen.map((i) => (isReliable(i) ? 11 : 5)),
      symbol: chosen.map((i) => (isReliable(i) ? "star" : isControl ? "square-open" : "circle")),
      opacity: 1,
      line: { width: isControl ? 1 : 0, color },
    },
  });
  return [
    { ...shared, ...band, mode: "none", fill: "toself", fillcolor: `${color}26`, hoverinfo: "skip" },
    { ...points(blocks), mode: "lines+markers", showlegend: !isControl, line: { color, width: 2, dash: isControl ? "dot" : "solid" } },
    { ...points(norm), mode: "markers" },
  ];
}

function drawProfiles(dims, chosen, runs) {
  const within = section("Profiles", "Solid: real. Dotted: control. Bands: 95% intervals over samples. " +
    `Stars: p < ${data.level}, corrected across layers. The detached point is the final norm.`);
  if (!runs.length) add($("plots"), "p", { textContent: "No run has this metric in this view." });
  const panels = facets(dims, chosen, runs).map(([caption, members]) => {
    const of = (condition) => members.flatMap((run) => curves(chosen, run, condition, series(run, condition)));
    return { caption, members, lines: [...of("real"), ...of("control")], gaps: of("gap") };
  });
  const [values, gaps] = ["lines", "gaps"].map((kind) => sharedRange(panels.flatMap((panel) => panel[kind])));
  for (const panel of panels) {
    const row = plotRow(within, panel.caption, panel.members);
    const axes = { x: DEPTH, legend: chosen.title };
    plot(row, panel.lines, { ...axes, y: choice.metric, yaxis: { range: values.isSigned ? values.whole : values.fromZero } });
    if (panel.gaps.length) plot(row, panel.gaps, { ...axes, y: `${choice.metric}: real − control`, yaxis: { range: gaps.whole } });
  }
}

// By run and layer: what `read` gives, or null.
function cells(members, condition, read) {
  const layers = [...new Set(members.flatMap((run) => data.runs[run].layers))].sort((a, b) => a - b);
  const table = members.map((index) => {
    const [run, values] = [data.runs[index], series(index, condition)];
    return layers.map((layer) => run.layers.indexOf(layer)).map((i) => (values && i >= 0 ? read(run, values, i) : null));
  });
  return { layers, table };
}

function heatMap(dim, members, condition, runs) {
  const { layers, table } = cells(members, condition, (run, values, i) => values.mean[i]);
  const every = runs.flatMap((run) => series(run, condition)?.mean ?? []).filter((y) => y != null);
  const [least, most] = [Math.min, Math.max].map((pick) => every.reduce((a, b) => pick(a, b)));
  const reach = Math.max(-least, most) || 1;
  return {
    type: "heatmap",
    x: layers,
    y: members.map((run) => plain(dim.names[run])),
    z: table,
    text: cells(members, condition, (run, values, i) => hover(run.names[i], values, i)).table,
    hoverinfo: "y+text",
    colorbar: { title: { text: condition }, thickness: 12 },
    ...(condition === "gap"
      ? { colorscale: "RdBu", reversescale: true, zmin: -reach, zmax: reach }
      : { colorscale: "Viridis", zmin: least, zmax: most }),
  };
}

function layerLines(dim, members) {
  const { layers, table } = cells(members, "real", (run, values, i) => values.mean[i]);
  const run = data.runs[members.find((index) => data.runs[index].layers.at(-1) === layers.at(-1))];
  const every = Math.ceil(layers.length / 14);
  return layers.map((layer, at) => {
    const name = plain(run.names[run.layers.indexOf(layer)] ?? layer);
    const isNorm = run.depths[run.layers.indexOf(layer)] > 1;
    const color = isNorm ? "#000" : `hsl(${Math.round(270 - (240 * at) / layers.length)},70%,42%)`;
    return {
      name,
      x: members.map((index) => Number(dim.labels[index])),
      y: table.map((line) => line[at]),
      mode: "lines+markers",
      line: { color, width: 1.5, dash: isNorm ? "dot" : "solid" },
      marker: { size: 4 },
      showlegend: at % every === 0 || isNorm,
    };
  });
}

function drawSeries(dims, runs) {
  for (const dim of dims) {
    const inSeries = runs.filter((run) => dim.ordered.includes(dim.labels[run]));
    const groups = facets(dims, dim, inSeries).filter(([, members]) => members.length > 1);
    if (!groups.length) continue;
    const within = section(`Layer by ${dim.title}`, `The mean of ${choice.metric} over samples.`);
    const lines = groups.map(([, members]) => (dim.isCurve ? layerLines(dim, members) : []));
    const range = sharedRange(lines.flat());
    groups.forEach(([caption, members], at) => {
      if (dim.isCurve) {
        const row = plotRow(within, caption, members);
        const steps = lines[at][0].x;
        const xaxis = dim.key === "model.step" ? {} : { type: "log", tickvals: steps };
        plot(row, lines[at], { x: dim.title, y: choice.metric, xaxis, yaxis: { range: range.isSigned ? range.whole : range.fromZero } });
        const loss = new Map(members.flatMap((run) => data.runs[run].loss).sort(([a], [b]) => a - b));
        if (dim.key === "model.step" && loss.size) {
          const trace = { x: [...loss.keys()], y: [...loss.values()], mode: loss.size > 50 ? "lines" : "lines+markers", line: { color: "#333" } };
          plot(row, [trace], { x: dim.key, y: "Training loss", xaxis: { rangemode: "tozero" } });
        }
      }
      const row = plotRow(within, dim.isCurve ? "" : caption, members);
      for (const condition of ["real", "gap"].filter((each) => members.some((run) => series(run, each)))) {
        plot(row, [heatMap(dim, members, condition, inSeries)], { x: "Layer", y: dim.title, yaxis: { type: "category" } });
      }
    });
  }
}
