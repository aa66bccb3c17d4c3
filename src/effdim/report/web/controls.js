// The choices at the top, which the page's address holds too.

function choose(changes) {
  Object.assign(choice, changes);
  const address = new URLSearchParams(Object.entries(choice).filter(([, value]) => value));
  // A sandboxed frame has no address of its own to change.
  if (window.origin !== "null" || window.self === window.top) history.replaceState(null, "", `#${address}`);
}

function readAddress() {
  const given = new URLSearchParams(location.hash.slice(1));
  for (const id of ["metric", "view", "colour"]) {
    const names = [...$(id).options].map((option) => option.value);
    choice[id] = $(id).value = names.includes(given.get(id)) ? given.get(id) : names[0];
  }
  $("threshold").value = data.thresholds.indexOf(Number(given.get("threshold")));
  choice.threshold = data.thresholds[$("threshold").value] ?? "";
  for (const id of ["depth", "runs"]) choice[id] = given.get(id) ?? "";
  drawPage();
}

function drawPage() {
  const scrolled = window.scrollY;
  clear($("plots"));
  $("threshold").disabled = !hasThreshold();
  $("shown").textContent = hasThreshold() ? choice.threshold || "each run's own" : "plays no part";
  $("meaning").textContent = [choice.metric, choice.view].map((term) => `${term}: ${data.meanings[term]}`).join(" ");

  let dims = data.dims.filter((dim) => dim.key !== "threshold" || (hasThreshold() && !choice.threshold));
  if (!dims.length) {
    const same = data.runs.map(() => "all runs");
    dims = [{ ...data.dims[0], title: "", labels: same, names: same, captions: same, ranks: same.map(() => 0), ordered: [] }];
  }
  const wanted = data.dims.find((dim) => dim.key === choice.colour);
  const runs = [...data.runs.keys()].filter((run) => series(run, "real"));
  drawProfiles(dims, dims.includes(wanted) ? wanted : dims[0], runs);
  drawSeries(dims, runs);
  drawDifferences();
  drawSpaces();
  drawSpectra(data.palette);
  drawDeclared(wanted);
  window.scrollTo(0, scrolled);
}

async function start() {
  const bytes = Uint8Array.from(atob($("data").textContent), (c) => c.charCodeAt(0));
  data = await new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
  const options = { metric: data.metrics, view: data.views, colour: data.dims.map((dim) => dim.key) };
  for (const [id, names] of Object.entries(options)) {
    for (const name of names) add($(id), "option", { textContent: name, value: name });
  }
  $("threshold").max = data.thresholds.length - 1;
  $("controls").hidden = false;
  $("controls").oninput = () => {
    const threshold = data.thresholds[$("threshold").value] ?? "";
    choose({ metric: $("metric").value, view: $("view").value, colour: $("colour").value, threshold });
    drawPage();
  };
  window.onhashchange = readAddress;
  readAddress();
}

start();
