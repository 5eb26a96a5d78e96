const byId = (id) => document.getElementById(id);
const { layers, steps, curve, detailed, countName, dropName } = JSON.parse(byId("data").textContent);
const numbers = layers.map((_, index) => index + 1);
const column = (key) => layers.map((layer) => layer[key]);
const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);

// Plotly reads its labels as HTML.
const escaped = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const hoverNames = layers.map((layer) => escaped(layer.name.slice(-90)));

// A head with a filter for each word of a vocabulary would flatten every other bar, so it runs off the top.
const widest = (some) => some.reduce((most, layer) => Math.max(most, layer.width), 0);
const widestOfNote = widest(layers.filter((layer) => layer.count !== null || layer.move !== "whole"));
const widthsTop = 1.05 * Math.min(widest(layers), 2 * widestOfNote || Infinity);

const darkScheme = matchMedia("(prefers-color-scheme: dark)");
// A finger that drags across a plot means to scroll the page.
const noDragging = matchMedia("(pointer: coarse), (max-width: 600px)");
const wholeRanges = {};

async function loadPlotly() {
  const packed = Uint8Array.from(atob(byId("packed-plotly").textContent), (letter) => letter.charCodeAt(0));
  const source = new Response(new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip")));
  document.head.append(Object.assign(document.createElement("script"), { textContent: await source.text() }));
}

function axis(title, settings) {
  const line = colour("line");
  return { title: { text: title, standoff: 6 }, gridcolor: line, linecolor: line, zeroline: false, ...settings };
}

function plot(id, traces, layout, onClick) {
  const isNew = !byId(id).data;
  const shared = {
    paper_bgcolor: colour("page"),
    plot_bgcolor: colour("page"),
    font: { color: colour("muted"), family: "system-ui, sans-serif", size: 12 },
    hoverlabel: { bgcolor: colour("panel"), bordercolor: colour("line"), font: { color: colour("text") } },
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom" },
    margin: { l: 56, r: 8, t: 28, b: 40 },
    dragmode: !noDragging.matches && "zoom",
  };
  wholeRanges[id] = layout.xaxis.range?.slice();
  const settings = { displayModeBar: false, responsive: true, doubleClick: false, showTips: false };
  Plotly.react(id, traces, { ...shared, ...layout }, { ...settings, showAxisDragHandles: false });
  if (!isNew) return;
  addUnzoom(byId(id));
  if (onClick) byId(id).on("plotly_click", (click) => onClick(click.points[0]));
}

function addUnzoom(graph) {
  const button = Object.assign(document.createElement("button"), { className: "unzoom", textContent: "Reset zoom" });
  const whole = () => wholeRanges[graph.id];
  const unzoom = () => whole() && Plotly.relayout(graph, { "xaxis.range": [...whole()] });
  const update = () => (button.hidden = !whole() || String(graph.layout.xaxis.range) === String(whole()));
  graph.append(button);
  button.addEventListener("click", unzoom);
  graph.on("plotly_doubleclick", unzoom);
  graph.on("plotly_afterplot", update);
  update();
}

// One row of a table is current. A click, an arrow key or `pick` changes which, and `draw` shows it.
function picker(table, first, draw) {
  const rows = [...table.tBodies[0].rows];
  let current = first;
  function pick(index = current) {
    Object.assign(rows[current], { ariaCurrent: null, tabIndex: -1 });
    Object.assign(rows[(current = index)], { ariaCurrent: "true", tabIndex: 0 });
    // Only the table's own box scrolls: scrollIntoView would move the page from under the pointer.
    const [box, row] = [table.parentElement, rows[index]];
    const [least, most] = [row.offsetTop + row.offsetHeight - box.clientHeight, row.offsetTop - table.tHead.offsetHeight];
    box.scrollTop = Math.min(most, Math.max(least, box.scrollTop));
    draw(index);
  }
  rows.forEach((row, index) => row.addEventListener("click", () => pick(index)));
  table.tBodies[0].addEventListener("keydown", (event) => {
    const next = { ArrowDown: rows[current].nextElementSibling, ArrowUp: rows[current].previousElementSibling }[event.key];
    if (!next) return;
    event.preventDefault();
    pick(rows.indexOf(next));
    next.focus();
  });
  return pick;
}

function makeSortable(table) {
  const [titles, rows] = [[...table.tHead.rows[0].cells], [...table.tBodies[0].rows]];
  const byName = new Intl.Collator("en", { numeric: true }).compare;
  titles.forEach((title, index) =>
    title.addEventListener("click", () => {
      const isNumber = "sort" in rows[0].cells[index].dataset;
      // Amounts start with the largest, which is what a reader looks for.
      const descending = title.ariaSort ? title.ariaSort === "ascending" : isNumber && index > 0;
      const compare = (a, b) => (isNumber ? a.dataset.sort - b.dataset.sort : byName(a.textContent, b.textContent));
      titles.forEach((each) => (each.ariaSort = null));
      title.ariaSort = descending ? "descending" : "ascending";
      table.tBodies[0].append(...rows.toSorted((a, b) => (descending ? -1 : 1) * compare(a.cells[index], b.cells[index])));
      table.parentElement.scrollTop = 0;
    }),
  );
}

function offer(id, { command = "", excuse = "" }) {
  const [code, button, note] = byId(id).children;
  Object.assign(code, { textContent: command, hidden: !command });
  Object.assign(note, { textContent: excuse, hidden: !excuse });
  Object.assign(button, { textContent: "Copy", hidden: !command });
  button.onclick = async () => {
    try {
      await navigator.clipboard.writeText(command);
      button.textContent = "Copied";
    } catch {
      // Pages served over plain HTTP get no clipboard.
      getSelection().selectAllChildren(code);
      button.textContent = "Press Ctrl+C";
    }
  };
}

function plotBySize(id, title, current, [value, low, high], rangeName, yaxis) {
  const measure = byId("measure");
  const x = (point) => point.kept[measure.value];
  const points = curve.toSorted((a, b) => x(b) - x(a));
  const along = (key) => ({ x: points.map(x), y: points.map((point) => point[key]) });
  const edge = { mode: "lines", line: { width: 0 }, hoverinfo: "skip", showlegend: false };
  const shade = (point) => colour(point === curve[current] ? "count" : "kept");
  const sizes = {
    ...along(value),
    name: title,
    mode: "lines+markers",
    line: { color: colour("kept") },
    marker: { size: points.map((point) => (point === curve[current] ? 15 : 10)), color: points.map(shade), opacity: 1 },
    cliponaxis: false,
    customdata: points.map((point) => curve.indexOf(point)),
    hovertext: points.map((point) => escaped(point.cells[0])),
    hovertemplate: "%{hovertext}: %{y}<extra></extra>",
  };
  const band = { ...edge, ...along(high), name: rangeName, showlegend: true, fill: "tonexty", fillcolor: colour("band") };
  const kept = `${measure.selectedOptions[0].text} kept`;
  const layout = {
    hoverdistance: 40,
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", traceorder: "reversed", itemclick: false, itemdoubleclick: false },
    xaxis: axis(kept, { autorange: "reversed", tickformat: ".2~%", fixedrange: true }),
    yaxis: { ...yaxis, hoverformat: ".2f", fixedrange: true },
  };
  plot(id, [{ ...edge, ...along(low) }, band, sizes], layout, (point) => pickSize(point.customdata));
}

function drawSize(index) {
  if (dropName) plotBySize("drop", dropName, index, ["drop", "drop", "bound"], "at most", axis("points lost"));
  const times = axis("times as fast", { ticksuffix: "×" });
  plotBySize("speed", "speed-up", index, ["speedup", "low", "high"], "range of the timings", times);
  offer("size-command", curve[index]);
}

function bars(name, y, shade) {
  return { type: "bar", name, x: numbers, y, marker: { color: colour(shade), line: { width: 0 } } };
}

function ticks(name, y) {
  const size = Math.max(3, Math.min(24, 0.5 * innerWidth / layers.length));
  const marker = { symbol: "line-ew", size, line: { color: colour("count"), width: 2 } };
  return { type: "scatter", mode: "markers", name, x: numbers, y, marker };
}

function plotByLayer(id, title, format, traces, top) {
  const nameInHover = { ...traces[0], showlegend: false, hovertext: hoverNames, marker: { opacity: 0 } };
  const layout = {
    barmode: "overlay",
    bargap: layers.length > 150 ? 0 : 0.2,
    hovermode: "x unified",
    uirevision: "keep the zoom",
    xaxis: axis("layer", { showgrid: false, range: [0.4, layers.length + 0.6], dtick: layers.length < 20 ? 1 : null }),
    yaxis: axis(title, { fixedrange: true, hoverformat: format, range: top && [0, top] }),
  };
  const names = { ...nameInHover, hovertemplate: "%{hovertext}<extra></extra>" };
  plot(id, [names, ...traces], layout, (point) => pickLayer(point.pointIndex));
}

function drawWidths(id, ...traces) {
  plotByLayer(id, "filters", "d", [bars("before", column("width"), "before"), ...traces], widthsTop);
}

function drawCosts(id, key, title, format) {
  const [before, after] = [0, 1].map((side) => column(key).map((pair) => pair[side]));
  byId(id).hidden = before.every((value) => value === null);
  if (byId(id).hidden) return;
  // Narrower, so that a layer that got slower does not hide what it took before.
  plotByLayer(id, title, format, [bars("before", before, "before"), { ...bars("after", after, "kept"), width: 0.6 }]);
}

function explain(text) {
  const hidden = { visible: false, fixedrange: true };
  return { xaxis: hidden, yaxis: hidden, annotations: [{ text, showarrow: false, xref: "paper", yref: "paper" }] };
}

function drawSpectrum(layer) {
  const positive = layer.spectrum.filter((value) => value > 0);
  if (!positive.length) return plot("spectrum", [], explain("No spectrum"));
  // Below a millionth of the largest there is only rounding noise.
  const y = [Math.max(positive.at(-1), positive[0] / 1e6) / 1.5, positive[0] * 1.5];
  const upright = (name, x, shade, dash) => {
    const line = { color: colour(shade), dash };
    return { mode: "lines", name: `${name} ${x}`, x: [x, x], y, line, hoverinfo: "name" };
  };
  const curve = { mode: "lines", x: layer.positions, y: layer.spectrum, line: { color: colour("text") } };
  const traces = [
    { ...curve, showlegend: false, hovertemplate: "direction %{x}: %{y:.3~%}<extra></extra>" },
    upright("kept", layer.kept, "kept", "solid"),
    layer.count !== null && upright(countName, layer.count, "count", "dash"),
    layer.rank !== null && upright("rank", layer.rank, "kept", "dot"),
  ];
  const logarithmic = { type: "log", dtick: 1, exponentformat: "power" };
  plot("spectrum", traces.filter(Boolean), {
    showlegend: true,
    xaxis: axis("direction", { range: [0, 1.03 * Math.max(layer.width, layer.positions.at(-1))] }),
    yaxis: axis("share of variance", { ...logarithmic, range: y.map(Math.log10), fixedrange: true }),
  });
}

function drawCorrelation(layer) {
  const triangle = layer.correlation;
  if (!triangle.length) return plot("correlation", [], explain("No correlations"));
  const heatmap = {
    type: "heatmap",
    z: triangle.map((_, i) => triangle.map((_, j) => (j <= i ? triangle[i][j] : triangle[j][i]) / 100)),
    zmin: -1,
    zmax: 1,
    colorscale: [[0, colour("count")], [0.5, colour("panel")], [1, colour("kept")]],
    colorbar: { thickness: 8, len: 0.8, outlinewidth: 0, xpad: 4, dtick: 1 },
    hovertemplate: "correlation %{z}<extra></extra>",
  };
  const filters = triangle.length < layer.width ? `${triangle.length} of ${layer.width}` : "the";
  const bare = { showticklabels: false, ticks: "", showgrid: false, constrain: "domain", fixedrange: true };
  plot("correlation", [heatmap], {
    margin: { l: 4, r: 40, t: 28, b: 40 },
    xaxis: axis(`correlation of ${filters} filters`, bare),
    yaxis: axis("", { ...bare, scaleanchor: "x", autorange: "reversed" }),
  });
}

function drawLayer(index) {
  const layer = layers[index];
  byId("chosen").textContent = layer.name;
  const kept = layer.width ? [`${layer.kept} of ${layer.width} filters kept`] : [];
  byId("remarks").textContent = [...kept, ...layer.remarks].join(" · ");
  drawSpectrum(layer);
  drawCorrelation(layer);
}

function drawEnergy() {
  const step = steps[byId("tau").value];
  byId("tau-option").textContent = byId("tau").ariaValueText = `τ = ${step.energy}`;
  offer("tau-command", step);
  byId("tau-costs").textContent = step.costs;
  drawWidths("energy", bars("PFA-En at this τ", step.widths, "kept"), ticks("kept in this run", column("kept")));
}

function drawAll() {
  pickSize();
  if (!layers.length) return;
  byId("zoom-hint").hidden = noDragging.matches;
  drawWidths("widths", bars("kept", column("kept"), "kept"), ticks(`${countName}'s count`, column("count")));
  pickLayer();
  drawCosts("macs", "macs", "MACs", ".3~s");
  drawCosts("time", "ms", "ms", ".3~f");
  if (steps.length) drawEnergy();
}

await loadPlotly();
const firstCut = Math.max(0, layers.findIndex((layer) => layer.move !== "whole"));
const pickSize = picker(byId("sizes"), detailed, drawSize);
const pickLayer = layers.length && picker(byId("layers"), firstCut, drawLayer);
if (layers.length) makeSortable(byId("layers"));
byId("measure").addEventListener("change", () => pickSize());
byId("tau")?.addEventListener("input", drawEnergy);
for (const query of [darkScheme, noDragging]) query.addEventListener("change", drawAll);
drawAll();
document.body.dataset.drawn = "";
