// Profiles by layer, and how they move with a setting.

const testReading = () => `Bands: 95% intervals. Stars: p < ${data.level}, corrected across layers.`;

function summary(number, least = -Infinity, most = Infinity) {
  if (number === undefined) return null;
  const [mean, half, p] = stored(number);
  const end = (sign) => mean.map((y, i) => (half[i] == null ? null : Math.min(most, Math.max(least, y + sign * half[i]))));
  return mean.length ? { mean, half, p, low: end(-1), high: end(1) } : null;
}

function series(index, condition) {
  const run = data.runs[index];
  const number = run.series[[choice.view, choice.metric, metric().follows_threshold ? choice.threshold : "", condition].join("|")];
  if (!metric().is_count) return summary(number);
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
  const blocks = [...x.keys()].filter((i) => x[i] <= 1);
  const norm = [...x.keys()].filter((i) => x[i] > 1);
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
    { ...points(norm), mode: "markers", showlegend: !isControl && !blocks.length },
  ];
}

function drawProfiles(dims, chosen, runs) {
  const label = metric().label;
  section(`${label} by depth, ${data.views[choice.view].label}`, "", `${choice.metric}, ${choice.view}`);
  if (!runs.length) add($("plots"), "p", { textContent: "No run has this metric in this view." });
  const panels = facets(dims, chosen, runs).map(({ caption, members }) => {
    const of = (condition) => members.flatMap((run) => curves(chosen, run, condition, series(run, condition)));
    return { caption, members, lines: [...of("real"), ...of("control")], gaps: of("gap") };
  });
  const range = sharedRange(panels.flatMap((panel) => panel.lines));
  const gapRange = sharedRange(panels.flatMap((panel) => panel.gaps), true);
  for (const { caption, members, lines, gaps } of panels) {
    const row = plotRow(caption, members);
    const shared = { ...byDepth(depthsOf(members)), settings: metricSettings(row) };
    const reading = `${gaps.length ? "Solid: real. Dotted: control. " : ""}Bands: 95% intervals over samples.`;
    plot(row, lines, { ...shared, title: `${label} in each layer`, reading, y: label, yaxis: { range } });
    if (gaps.length) {
      plot(row, gaps, { ...shared, title: "The gap to the control", reading: testReading(), y: `${label}: real − control`, yaxis: { range: gapRange } });
    }
  }
}

// The layers that any of the runs has, in order.
function layerLabels(members) {
  const labels = distinct(members.flatMap((index) => data.runs[index].layers.map((layer) => layerLabel(data.runs[index], layer))));
  const place = (label) => (label === FINAL_NORM ? Infinity : Number(label));
  return labels.sort((a, b) => place(a) - place(b));
}

// By run and layer: what `read` gives, or null.
function cells(members, condition, read) {
  const labels = layerLabels(members);
  return members.map((index) => {
    const run = data.runs[index];
    const values = series(index, condition);
    const own = run.layers.map((layer) => layerLabel(run, layer));
    return labels.map((label) => own.indexOf(label)).map((i) => (values && i >= 0 ? read(run, values, i) : null));
  });
}

function heatMap(dim, members, condition, runs) {
  const every = runs.flatMap((run) => series(run, condition)?.mean ?? []).filter((y) => y != null);
  const least = every.reduce((a, b) => Math.min(a, b));
  const most = every.reduce((a, b) => Math.max(a, b));
  const reach = Math.max(-least, most) || 1;
  return {
    type: "heatmap",
    x: layerLabels(members),
    y: members.map((run) => plain(dim.shortLabels[run])),
    z: cells(members, condition, (run, values, i) => values.mean[i]),
    text: cells(members, condition, (run, values, i) => hover(run.names[i], values, i)),
    hoverinfo: "y+text",
    colorbar: { thickness: 12 },
    ...(condition === "gap"
      ? { colorscale: "RdBu", reversescale: true, zmin: -reach, zmax: reach }
      : { colorscale: "Viridis", zmin: least, zmax: most }),
  };
}

function layerLines(dim, members) {
  const labels = layerLabels(members);
  const means = cells(members, "real", (run, values, i) => values.mean[i]);
  const names = cells(members, "real", (run, values, i) => run.names[i]);
  const blocks = Math.max(...members.map((run) => data.runs[run].blocks));
  const every = Math.ceil(labels.length / 14);
  return labels.map((label, at) => {
    const isNorm = label === FINAL_NORM;
    const color = isNorm ? "#000" : `hsl(${Math.round(270 - (240 * label) / blocks)},70%,42%)`;
    return {
      name: plain(names.map((line) => line[at]).find(Boolean)),
      x: members.map((run) => Number(dim.labels[run])),
      y: means.map((line) => line[at]),
      mode: "lines+markers",
      line: { color, width: 1.5, dash: isNorm ? "dot" : "solid" },
      marker: { size: 4 },
      showlegend: at % every === 0 || isNorm,
    };
  });
}

function plotTrainingLoss(row, members) {
  const loss = new Map(members.flatMap((run) => data.runs[run].loss).sort(([a], [b]) => a - b));
  if (!loss.size) return;
  const trace = { x: [...loss.keys()], y: [...loss.values()], mode: loss.size > 50 ? "lines" : "lines+markers", line: { color: "#333" } };
  const words = { title: "The training loss", reading: "As the trainer logged it.", x: "Training step", y: "Loss" };
  plot(row, [trace], { ...words, xaxis: { rangemode: "tozero" } });
}

function drawSeries(dims, drawn, runs) {
  const label = metric().label;
  for (const dim of drawn) {
    const inSeries = runs.filter((run) => dim.ordered.includes(dim.labels[run]));
    const groups = facets(dims, dim, inSeries).filter(({ members }) => members.length > 1);
    if (!groups.length) continue;
    section(`${label} by ${dim.noun}`, "", dim.title);
    const lines = groups.map(({ members }) => (dim.isCurve ? layerLines(dim, members) : []));
    const range = sharedRange(lines.flat());
    groups.forEach(({ caption, members }, at) => {
      const row = plotRow(caption, members);
      const shared = { reading: "Means over samples.", settings: metricSettings(row) };
      const isStep = dim.key === "model.step";
      if (dim.isCurve) {
        const xaxis = isStep ? {} : { type: "log", tickvals: lines[at][0].x };
        plot(row, lines[at], { ...shared, title: `${label}, a line a layer`, x: capital(dim.noun), y: label, xaxis, yaxis: { range } });
      }
      if (isStep) plotTrainingLoss(row, members);
      const titles = { real: `${label}, mapped by layer and ${dim.noun}`, gap: `Real − control, mapped by layer and ${dim.noun}` };
      const axes = { x: "Layer", y: capital(dim.noun), xaxis: layerCells(layerLabels(members)), yaxis: { type: "category" } };
      for (const [condition, title] of Object.entries(titles)) {
        if (members.some((run) => series(run, condition))) plot(row, [heatMap(dim, members, condition, inSeries)], { ...shared, ...axes, title });
      }
    });
  }
}
