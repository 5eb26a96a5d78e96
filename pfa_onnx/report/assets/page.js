const byId = (id) => document.getElementById(id);
const { layers, steps, countName } = JSON.parse(byId("data").textContent);
const rows = [...byId("layers").tBodies[0].rows];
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

let chosen = 0;

async function loadPlotly() {
  const packed = Uint8Array.from(atob(byId("packed-plotly").textContent), (letter) => letter.charCodeAt(0));
  const source = new Response(new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip")));
  document.head.append(Object.assign(document.createElement("script"), { textContent: await source.text() }));
}

function axis(title, settings) {
  const line = colour("line");
  return { title: { text: title, standoff: 6 }, gridcolor: line, linecolor: line, zeroline: false, ...settings };
}

function plot(id, traces, layout) {
  const shared = {
    paper_bgcolor: colour("page"),
    plot_bgcolor: colour("page"),
    font: { color: colour("muted"), family: "system-ui, sans-serif", size: 12 },
    hoverlabel: { bgcolor: colour("panel"), bordercolor: colour("line"), font: { color: colour("text") } },
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom" },
    margin: { l: 56, r: 8, t: 28, b: 40 },
  };
  Plotly.react(id, traces, { ...shared, ...layout }, { displayModeBar: false, responsive: true });
}

function bars(name, y, shade) {
  return { type: "bar", name, x: numbers, y, marker: { color: colour(shade), line: { width: 0 } } };
}

function ticks(name, y) {
  const size = Math.max(3, Math.min(24, 700 / layers.length));
  const marker = { symbol: "line-ew", size, line: { color: colour("count"), width: 2 } };
  return { type: "scatter", mode: "markers", name, x: numbers, y, marker };
}

function plotByLayer(id, title, format, traces, top) {
  const isNew = !byId(id).data;
  const nameInHover = { ...traces[0], showlegend: false, hovertext: hoverNames, marker: { opacity: 0 } };
  plot(id, [{ ...nameInHover, hovertemplate: "%{hovertext}<extra></extra>" }, ...traces], {
    barmode: "overlay",
    bargap: layers.length > 150 ? 0 : 0.2,
    hovermode: "x unified",
    uirevision: "keep the zoom",
    xaxis: axis("layer", { showgrid: false, range: [0.4, layers.length + 0.6], dtick: layers.length < 20 ? 1 : null }),
    yaxis: axis(title, { fixedrange: true, hoverformat: format, range: top && [0, top] }),
  });
  if (isNew) byId(id).on("plotly_click", (click) => choose(click.points[0].pointIndex).focus());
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
  plot("spectrum", traces.filter(Boolean), {
    showlegend: true,
    xaxis: axis("direction", { range: [0, 1.03 * Math.max(layer.width, layer.positions.at(-1))] }),
    yaxis: axis("share of variance", { type: "log", range: y.map(Math.log10), dtick: 1, exponentformat: "power" }),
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

function choose(index) {
  Object.assign(rows[chosen], { ariaCurrent: null, tabIndex: -1 });
  chosen = Math.max(0, Math.min(layers.length - 1, index));
  const layer = layers[chosen];
  byId("chosen").textContent = layer.name;
  const kept = layer.width ? [`${layer.kept} of ${layer.width} filters kept`] : [];
  byId("remarks").textContent = [...kept, ...layer.remarks].join(" · ");
  drawSpectrum(layer);
  drawCorrelation(layer);
  return Object.assign(rows[chosen], { ariaCurrent: "true", tabIndex: 0 });
}

function drawEnergy() {
  const step = steps[byId("tau").value];
  const option = `--energy ${Number(step.energy.toPrecision(6))}`;
  byId("tau-option").textContent = byId("tau").ariaValueText = option;
  byId("tau-costs").textContent = step.costs;
  drawWidths("energy", bars("PFA-En at this τ", step.widths, "kept"), ticks("kept in this run", column("kept")));
}

function drawAll() {
  drawWidths("widths", bars("kept", column("kept"), "kept"), ticks(`${countName}'s count`, column("count")));
  choose(chosen);
  drawCosts("macs", "macs", "MACs", ".3~s");
  drawCosts("time", "ms", "ms", ".3~f");
  if (steps.length) drawEnergy();
}

await loadPlotly();
chosen = Math.max(0, layers.findIndex((layer) => layer.move !== "whole"));
rows.forEach((row, index) => row.addEventListener("click", () => choose(index)));
byId("layers").addEventListener("keydown", (event) => {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (!step) return;
  event.preventDefault();
  choose(chosen + step).focus();
});
byId("tau")?.addEventListener("input", drawEnergy);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawAll);
drawAll();
document.body.dataset.drawn = "";
