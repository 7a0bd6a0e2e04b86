// Draws each figure as it comes into view, switches between metrics, and saves figures as SVG.
"use strict";

const FONT = { family: "Inter, system-ui, Helvetica, Arial, sans-serif", size: 12, color: "#3a4452" };
const AXIS = {
  automargin: true,
  zeroline: false,
  showline: true,
  linecolor: "#c9d0d8",
  gridcolor: "#edf0f3",
  ticks: "outside",
  ticklen: 4,
  tickcolor: "#c9d0d8",
  exponentformat: "power",
  minexponent: 5,
  separatethousands: true,
  title: { standoff: 10, font: { size: 13 } },
};
const TEMPLATE = {
  layout: {
    font: FONT,
    margin: { l: 8, r: 12, t: 14, b: 8 },
    xaxis: AXIS,
    yaxis: AXIS,
    showlegend: false,
    legend: { orientation: "h", x: 0, y: 1.02, yanchor: "bottom", title: { side: "top" }, tracegroupgap: 0 },
    hovermode: "closest",
    hoverlabel: { bgcolor: "#fff", font: FONT, namelength: -1 },
  },
};
// On a touch screen, a drag must scroll the page.
const DRAG = matchMedia("(pointer: coarse)").matches ? false : "zoom";

const dataOf = (element) => JSON.parse(element.querySelector("script").textContent);

function download(name, address) {
  const link = document.createElement("a");
  link.href = address;
  link.download = `${name.replace(/[^\p{L}\p{N}._]+/gu, "-").slice(0, 80)}.svg`;
  link.click();
}

function draw(figure) {
  const plot = figure.querySelector(".plot");
  if (plot.data || !plot.offsetWidth) return;
  const { data, layout } = dataOf(figure);
  const config = { displayModeBar: false, showTips: false, typesetMath: false };
  Plotly.newPlot(plot, data, { ...layout, template: TEMPLATE, dragmode: DRAG }, config);
  new ResizeObserver(() => {
    const width = plot.offsetWidth;
    if (width && Math.abs(width - plot.querySelector("svg").clientWidth) > 1) Plotly.Plots.resize(plot);
  }).observe(plot);
}

async function save(figure) {
  const { data, layout, height } = dataOf(figure);
  const size = { format: "svg", width: 720, height: height + 60 };
  const address = await Plotly.toImage({ data, layout: { ...layout, template: TEMPLATE } }, size);
  download(figure.querySelector(".title").textContent, address);
}

const nearView = new IntersectionObserver(
  (entries) => entries.forEach((entry) => entry.isIntersecting && draw(entry.target)),
  { rootMargin: "1200px" },
);
addEventListener("beforeprint", () => document.querySelectorAll("figure.chart").forEach(draw));

// Called for each section when the page opens, and for each that the live view replaces.
function setUpFigures(section) {
  for (const figure of section.querySelectorAll("figure.chart")) {
    nearView.observe(figure);
    figure.querySelector(".save").onclick = () => save(figure);
  }
  for (const tabs of section.querySelectorAll(".tabs")) {
    const buttons = [...tabs.children];
    const panels = tabs.parentElement.querySelectorAll(".panel");
    for (const chosen of buttons) {
      chosen.onclick = () =>
        buttons.forEach((button, at) => {
          button.setAttribute("aria-pressed", button === chosen);
          panels[at].hidden = button !== chosen;
        });
    }
  }
}
