// Each run against its baseline: the difference, and where arrays were kept, CKA and overlap.

const versus = (pair) => [pair.run, pair.baseline].map((run) => data.dims[pair.dim].captions[run]);

function drawDifferences() {
  const found = data.pairs.map((pair) => ({ ...pair, values: summary(pair.series[`${choice.view}|${choice.metric}`]) }));
  const groups = groupBy(found.filter((pair) => pair.values), (pair) => `${pair.dim} ${pair.baseline}`);
  if (!groups.size) return;
  const within = section("Differences from a baseline", "Real text, each run minus the first or smallest value of " +
    `the one setting that differs. Bands: 95% intervals. Stars: p < ${data.level}, corrected across layers. ` +
    "These are at each run's own threshold, and do not follow the slider.");
  const panels = [...groups.values()].map((pairs) => ({
    pairs,
    lines: pairs.flatMap((pair) => curves(data.dims[pair.dim], pair.run, pair.paired ? "paired" : "unpaired", pair.values, pair.places)),
  }));
  const range = sharedRange(panels.flatMap((panel) => panel.lines)).whole;
  for (const { pairs, lines } of panels) {
    const tests = [...new Set(pairs.map((pair) => (pair.paired ? "paired by sample" : "unpaired")))].join(" or ");
    const caption = [`Against ${versus(pairs[0])[1]} (${tests})`, pairs[0].caption].filter(Boolean).join(", ");
    // One of each kind: a long series would repeat them with other numbers.
    const kinds = groupBy(pairs.flatMap((pair) => pair.cautions), (text) => text.replace(/[\W\d]/g, "").slice(0, 30));
    const cautions = [...kinds.values()].map(([text]) => text).filter((text) => !text.includes("CKA"));
    const members = [pairs[0].baseline, ...pairs.map((pair) => pair.run)];
    const row = plotRow(within, caption, members, { cautions, slides: false });
    plot(row, lines, { x: DEPTH, y: `${choice.metric}: run − baseline`, legend: data.dims[pairs[0].dim].title, yaxis: { range } });
  }
}

function inView(table, column) {
  return table[column].filter((_, i) => table.view[i] === choice.view);
}

function ckaMap(table, column, title) {
  const [y, x, z] = ["layer_a", "layer_b", column].map((name) => inView(table, name));
  return { type: "heatmap", x, y, z, zmin: 0, zmax: 1, colorscale: "Viridis", colorbar: { title: { text: title }, thickness: 12 } };
}

function overlapLines(table) {
  const lines = { overlap: ["the two runs", "solid", "#0072B2"], within: ["a run's halves", "dash", "#D55E00"], chance: ["chance", "dot", "#666"] };
  return Object.entries(lines).map(([column, [name, dash, color]]) =>
    ({ name, x: inView(table, "layer"), y: inView(table, column), mode: "lines", line: { dash, color }, showlegend: true }));
}

function drawSpaces() {
  const isAbout = (text) => text.includes("CKA") && (!text.startsWith("In ") || text.startsWith(`In ${choice.view},`));
  const pairs = data.pairs.filter((pair) => pair.similarity || pair.overlap);
  const cautions = (pair) => pair.cautions.filter(isAbout);
  const others = new Set(data.pairs.filter((pair) => !pairs.includes(pair)).flatMap(cautions));
  if (!pairs.length && !others.size) return;
  const within = section("The same space?", "CKA is 1 where two layers place the kept rows alike; the floor is what position alone gives. " +
    `Overlap is between the components that hold the run's own threshold. ${data.sharedCoordinates}`);
  for (const text of others) add($("plots"), "p", { className: "caution", textContent: text });
  for (const pair of pairs) {
    const [run, baseline] = versus(pair);
    const caption = [`${run} against ${baseline}`, pair.caption].filter(Boolean).join(", ");
    const row = plotRow(within, caption, [pair.run, pair.baseline], { cautions: cautions(pair), slides: false });
    const axes = { x: `Layer of ${baseline}`, y: `Layer of ${run}` };
    if (pair.similarity?.view.includes(choice.view)) {
      plot(row, [ckaMap(pair.similarity, "cka", "CKA")], axes);
      plot(row, [ckaMap(pair.similarity, "cka_floor", "floor")], axes);
    }
    if (pair.overlap?.view.includes(choice.view)) {
      plot(row, overlapLines(pair.overlap), { x: "Layer", y: "Subspace overlap", yaxis: { range: [0, 1.03] } });
    }
  }
}
