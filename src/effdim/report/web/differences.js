// Each run against its baseline: the difference, and where arrays were kept, CKA and overlap.

const PAIR_COLOUR = "#0072B2";
const nameIn = (pair, run) => data.dims[pair.dim].names[run];

// `words`, and then what the two runs share.
function pairCaption(pair, words) {
  const shared = captionOf(data.dims.filter((dim) => dim !== data.dims[pair.dim]), pair.run);
  return { words: [words, shared.words].filter(Boolean).join(", "), key: data.dims[pair.dim].title };
}

function drawDifferences() {
  const found = data.pairs.map((pair) => ({ ...pair, values: summary(pair.series[`${choice.view}|${choice.metric}`]) }));
  const groups = groupBy(found.filter((pair) => pair.values), (pair) => `${pair.dim} ${pair.baseline}`);
  if (!groups.size) return;
  section("Differences from a baseline", "Real text, each run minus the one with the first or smallest value of the setting " +
    "that differs. These are at each run's own threshold, and do not follow the slider.");
  const testOf = (pair) => (pair.paired ? "paired by sample" : "unpaired");
  const panels = [...groups.values()].map((pairs) => ({
    pairs,
    lines: pairs.flatMap((pair) => curves(data.dims[pair.dim], pair.run, testOf(pair), pair.values, pair.places)),
  }));
  const range = sharedRange(panels.flatMap((panel) => panel.lines), true);
  for (const { pairs, lines } of panels) {
    const [first] = pairs;
    const members = [first.baseline, ...pairs.map((pair) => pair.run)];
    const caption = pairCaption(first, `Against ${nameIn(first, first.baseline)}`);
    const row = plotRow(caption, members, { notes: pairs.flatMap((pair) => pair.cautions) });
    plot(row, lines, {
      ...byDepth(depthsOf(members)),
      title: `${metric().label}: the difference, ${distinct(pairs.map(testOf)).join(" or ")}`,
      reading: testReading(),
      settings: metricSettings(row, false),
      y: "Run − baseline",
      yaxis: { range },
    });
  }
}

// A table's rows in the chosen view, as objects.
function rowsInView(table) {
  const rows = (table?.view ?? []).map((_, i) => Object.fromEntries(Object.keys(table).map((name) => [name, table[name][i]])));
  return rows.filter((row) => row.view === choice.view);
}

// Two runs' likeness by depth. What it is to be judged by is a band, since a line would read as a third run.
function likenessTraces(run, points, name, bandName) {
  const traces = [];
  const depthOf = (point) => run.depths[run.layers.indexOf(point.layer)];
  const blocks = points.filter((point) => depthOf(point) <= 1);
  const norm = points.filter((point) => depthOf(point) > 1);
  for (const part of [blocks, norm].filter((each) => each.length)) {
    const banded = part.filter((point) => point.high != null);
    // A band needs a width, also where it has one layer.
    const edges = banded.length === 1 ? [-0.015, 0.015].map((step) => [banded[0], step]) : banded.map((point) => [point, 0]);
    const x = edges.map(([point, step]) => depthOf(point) + step);
    const isFirst = !traces.length;
    if (banded.length) {
      traces.unshift({
        name: bandName,
        x: [...x, ...x.toReversed()],
        y: [...edges.map(([point]) => point.high), ...edges.map(([point]) => point.low).reverse()],
        mode: "none",
        fill: "toself",
        fillcolor: "#00000020",
        hoverinfo: "skip",
        legendgroup: "band",
        showlegend: isFirst,
      });
    }
    const text = (point) => `${plain(run.names[run.layers.indexOf(point.layer)])}: ${point.value}` +
      (point.high == null ? "" : `<br>${bandName}: ${point.low} to ${point.high}`);
    traces.push({
      name,
      x: part.map(depthOf),
      y: part.map((point) => point.value),
      text: part.map(text),
      hoverinfo: "text",
      mode: "lines+markers",
      line: { color: PAIR_COLOUR },
      legendgroup: "pair",
      showlegend: isFirst,
    });
  }
  return traces;
}

function plotCka(row, pair, both, shared) {
  const rows = rowsInView(pair.similarity);
  if (!rows.length) return;
  const run = data.runs[pair.run];
  const baseline = data.runs[pair.baseline];
  const diagonal = pair.places.map((place, i) => {
    const cell = rows.find((each) => each.layer_a === run.layers[place] && each.layer_b === baseline.layers[pair.baselinePlaces[i]]);
    return { layer: cell.layer_a, value: cell.cka, low: 0, high: cell.cka_floor };
  });
  plot(row, likenessTraces(run, diagonal, both, "what position alone gives"), {
    ...shared,
    title: "How alike the states are, at equal depth",
    reading: "CKA is 1 where the two place the kept rows alike, and a dip shows where they part. The grey band is what unrelated windows share through position.",
    y: "CKA",
  });
  const map = (column) => ({
    type: "heatmap",
    x: rows.map((each) => layerLabel(baseline, each.layer_b)),
    y: rows.map((each) => layerLabel(run, each.layer_a)),
    z: rows.map((each) => each[column]),
    zmin: 0,
    zmax: 1,
    colorscale: "Viridis",
    colorbar: { thickness: 12 },
    hoverinfo: "x+y+z",
  });
  const axes = {
    settings: shared.settings,
    x: `Layer of ${nameIn(pair, pair.baseline)}`,
    y: `Layer of ${nameIn(pair, pair.run)}`,
    xaxis: layerCells(layerLabels([pair.baseline])),
    yaxis: layerCells(layerLabels([pair.run])),
  };
  plot(row, [map("cka")], { ...axes, title: "CKA of every two layers", reading: "A bright diagonal means that the two go through the same stages at the same depths." });
  if (rows.some((each) => each.cka_floor != null)) {
    plot(row, [map("cka_floor")], { ...axes, title: "CKA from position alone", reading: "One run's windows are moved on by one. A CKA no higher than this shows nothing about the text." });
  }
}

function plotOverlap(row, pair, both, shared) {
  const points = rowsInView(pair.overlap).map((each) => ({ layer: each.layer, value: each.overlap, low: each.chance, high: each.within }));
  if (!points.length) return;
  plot(row, likenessTraces(data.runs[pair.run], points, both, "from chance to a run with itself"), {
    ...shared,
    title: "How far the top components overlap",
    reading: "The grey band runs from chance up to the overlap between two halves of one run. At or above its top, the two differ no more than samples do.",
    settings: [...shared.settings, `threshold ${row.thresholds}`],
    y: "Subspace overlap",
  });
}

function drawSpaces() {
  const pairs = data.pairs.filter((pair) => pair.similarity || pair.overlap);
  const lacking = data.pairs.filter((pair) => !pairs.includes(pair)).flatMap((pair) => pair.spaceNotes);
  if (!pairs.length && !lacking.length) return;
  const isGeneral = (note) => note.kind === "shared_coordinates";
  section("The same space?", pairs.flatMap((pair) => pair.spaceNotes).find(isGeneral)?.text);
  addNotes(lacking);
  for (const pair of pairs) {
    const both = `${nameIn(pair, pair.run)} and ${nameIn(pair, pair.baseline)}`;
    const notes = pair.spaceNotes.filter((note) => !isGeneral(note));
    const row = plotRow(pairCaption(pair, both), [pair.run, pair.baseline], { notes });
    const shared = { ...byDepth(depthsOf([pair.run])), yaxis: { range: [0, 1.03] }, settings: [`view ${choice.view}`] };
    plotCka(row, pair, plain(both), shared);
    plotOverlap(row, pair, plain(both), shared);
  }
}
