// The spectra of chosen runs, overlaid at a chosen depth.

const FIRST_SPECTRA = 8;
const LAST_DEPTH = 108; // percent; the final norm

function drawSpectra(palette) {
  const within = section("Spectra", "Real text: each component's share of the variance, as a mean over samples, in the layer nearest the chosen depth.");
  const dims = data.dims.filter((dim) => dim.title !== "threshold" && dim.title !== "control");
  const nameOf = (run) => dims.map((dim) => dim.captions[run]).join(", ") || data.runs[run].settings[0];
  // A spectrum depends on neither the threshold nor the control.
  const having = [...data.runs.keys()].filter((run) => data.runs[run].spectra[choice.view]);
  const runs = [...groupBy(having, nameOf).values()].map(([run]) => run);
  const chosen = () => (choice.runs ? runs.filter((run) => choice.runs.split(",").includes(`${run + 1}`)) : runs.slice(0, FIRST_SPECTRA));

  const label = add($("plots"), "label", { textContent: "Depth " });
  const slider = add(label, "input", { id: "depth", type: "range", min: 0, max: LAST_DEPTH, value: choice.depth || 50 });
  const shown = add(label, "output");
  const list = add($("plots"), "div", { id: "chosen" });
  for (const run of runs) {
    const item = add(list, "label");
    add(item, "input", { type: "checkbox", value: run + 1, checked: chosen().includes(run) });
    item.append(` ${nameOf(run)}`);
  }
  const parent = add($("plots"), "div", { id: "spectra" });

  function draw() {
    clear(parent);
    shown.textContent = slider.value > 104 ? " final norm" : ` ${Math.min(slider.value, 100)}%`;
    const traces = (which) => chosen().map((index, at) => {
      const run = data.runs[index];
      const { ranks, layers } = run.spectra[choice.view];
      const distance = (place) => Math.abs(run.depths[place] - slider.value / 100);
      const [place] = Object.keys(layers).sort((a, b) => distance(a) - distance(b));
      const name = plain(`${nameOf(index)}: ${run.names[place]}`);
      return { name, x: ranks, y: stored(layers[place])[which], mode: "lines", line: { color: palette[at % palette.length] }, showlegend: true };
    });
    const row = plotRow(within, "", chosen(), { parent });
    plot(row, traces(0), { x: "Component", y: "Variance (%)", xaxis: { type: "log" }, yaxis: { type: "log", exponentformat: "power" } });
    plot(row, traces(1), { x: "Components", y: "Cumulative variance (%)", yaxis: { range: [0, 102] } });
  }

  slider.oninput = () => {
    choose({ depth: slider.value });
    draw();
  };
  list.oninput = () => {
    choose({ runs: [...list.querySelectorAll(":checked")].map((box) => box.value).join(",") || "none" });
    draw();
  };
  draw();
}
