// How many components the model needs.

function ablationTraces(dim, index) {
  const { functional, ablation, layers, depths } = data.runs[index];
  const { color, name } = style(dim, index);
  const shared = { name, legendgroup: name, hoverinfo: "text", mode: "lines+markers", showlegend: false };
  const sizes = ["functional_dim", "effdim"].map((column) => ({
    ...shared,
    x: functional.layer.map((layer) => depths[layers.indexOf(layer)]),
    y: functional[column],
    text: functional.layer.map((layer, i) => `${name}<br>layer ${layer}: ${column} ${functional[column][i]}`),
    line: { color, dash: column === "effdim" ? "dot" : "solid" },
    showlegend: column !== "effdim",
  }));
  const damage = functional.layer.flatMap((layer) => ["top", "random"].map((subspace) => {
    const rows = [...ablation.k.keys()].filter((i) => ablation.layer[i] === layer && ablation.subspace[i] === subspace);
    return {
      ...shared,
      x: rows.map((i) => ablation.k[i]),
      y: rows.map((i) => ablation.kl[i]),
      text: rows.map((i) => `${name}<br>layer ${layer}, ${subspace} ${ablation.k[i]}: ${ablation.kl[i]?.toPrecision(3)} nats`),
      line: { color, width: 1 },
      marker: { color, symbol: subspace === "top" ? "circle" : "x" },
    };
  }));
  return { sizes, damage };
}

function drawAblations(chosen) {
  const runs = [...data.runs.keys()].filter((run) => data.runs[run].functional);
  if (!runs.length) return;
  const within = section("Dimensions that the model needs", "Solid: functional dimensionality. Dotted: effdim of the same pooled " +
    "basis, at each run's own threshold. On the right, a line is a layer and a cross a random subspace.");
  const range = sharedRange(runs.flatMap((run) => ablationTraces(chosen, run).sizes)).fromZero;
  for (const [caption, members] of facets(data.dims, chosen, runs)) {
    const row = plotRow(within, caption, members, { slides: false });
    const traces = members.map((run) => ablationTraces(chosen, run));
    plot(row, traces.flatMap((each) => each.sizes), { x: "Relative depth", y: "Components", legend: chosen.title, yaxis: { range } });
    plot(row, traces.flatMap((each) => each.damage), { x: "Components kept", y: "KL divergence (nats)", yaxis: { type: "log", exponentformat: "power" } });
  }
}
