// The choices at the top, which the page's address holds too, and the methods paragraph.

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
    choice[id] = $(id).value = names.includes(given.get(id)) ? given.get(id) : (data.opening[id] ?? names[0]);
  }
  $("threshold").value = data.thresholds.indexOf(Number(given.get("threshold")));
  choice.threshold = data.thresholds[$("threshold").value] ?? "";
  for (const id of ["depth", "runs"]) choice[id] = given.get(id) ?? "";
  drawPage();
}

function drawPage() {
  const scrolled = window.scrollY;
  clear($("plots"));
  const hasThreshold = metric().follows_threshold;
  $("threshold").disabled = !hasThreshold;
  $("shown").textContent = hasThreshold ? choice.threshold || "each run's own" : "plays no part";
  $("meaning").textContent = `${metric().meaning} ${data.views[choice.view].meaning}`;

  let dims = data.dims.filter((dim) => dim.key !== "threshold" || (hasThreshold && !choice.threshold));
  if (!dims.length) {
    const same = data.runs.map(() => "all runs");
    dims = [{ ...data.dims[0], labels: same, names: same, ranks: same.map(() => 0), ordered: [] }];
  }
  const wanted = data.dims.find((dim) => dim.key === choice.colour);
  const runs = [...data.runs.keys()].filter((run) => series(run, "real"));
  drawSections(wanted, true); // an analysis is what its runs were made for
  drawProfiles(dims, dims.includes(wanted) ? wanted : dims[0], runs);
  drawSeries(dims, dims.filter((dim) => dim.isCurve), runs);
  drawDifferences();
  drawSpaces();
  drawSeries(dims, dims.filter((dim) => !dim.isCurve), runs);
  drawSections(wanted, false);
  drawSpectra();
  drawTables();
  window.scrollTo(0, scrolled);
}

function showMethods() {
  data.names.forEach((name, run) => add($("described"), "option", { textContent: name, value: run }));
  $("described").oninput = () => {
    $("paragraph").textContent = data.runs[$("described").value].methods;
    $("copied").textContent = "";
  };
  // The newer clipboard interface is refused in a frame, and on a server without HTTPS.
  $("copy").onclick = () => {
    getSelection().selectAllChildren($("paragraph"));
    $("copied").textContent = document.execCommand("copy") ? "Copied." : "It is selected. Copy it from there.";
  };
  $("described").oninput();
  $("methods").hidden = false;
}

async function start() {
  const bytes = Uint8Array.from(atob($("data").textContent), (c) => c.charCodeAt(0));
  data = await new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
  const option = (id, key, words) => add($(id), "option", { value: key, textContent: words === key ? key : `${words} (${key})` });
  for (const [name, { label }] of Object.entries(data.metrics)) option("metric", name, label);
  for (const [name, { label }] of Object.entries(data.views)) option("view", name, capital(label));
  for (const dim of data.dims) option("colour", dim.key, dim.noun);
  $("threshold").max = data.thresholds.length - 1;
  $("controls").hidden = false;
  $("controls").oninput = () => {
    const threshold = data.thresholds[$("threshold").value] ?? "";
    choose({ metric: $("metric").value, view: $("view").value, colour: $("colour").value, threshold });
    drawPage();
  };
  window.onhashchange = readAddress;
  showMethods();
  readAddress();
}

start();
