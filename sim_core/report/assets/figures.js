// Draws each figure as it comes into view, switches between metrics, and saves figures as SVG.
"use strict";

// A figure comes in the colours of paper. These of them are the page's, and follow its theme.
const THEMED = { "#ffffff": "--paper", "#1b2430": "--ink", "#222222": "--ink", "#6b7480": "--soft", "#c9d0d8": "--edge", "#edf0f3": "--grid" };
const DARK = matchMedia("screen and (prefers-color-scheme: dark)");
// On a touch screen, a drag must scroll the page.
const DRAG = matchMedia("(pointer: coarse)").matches ? false : "zoom";

const dataOf = (element, reviver) => JSON.parse(element.querySelector("script").textContent, reviver);

function themed(key, value) {
  if (!DARK.matches || !key.endsWith("color") || !/^#[0-9a-f]{6}$/.test(value)) return value;
  if (value in THEMED) return getComputedStyle(document.body).getPropertyValue(THEMED[value]).trim();
  const [r, g, b] = [1, 3, 5].map((at) => parseInt(value.slice(at, at + 2), 16));
  const paler = Math.max(0, 1 - (0.3 * r + 0.6 * g + 0.1 * b) / 125) * 0.6;
  return `rgb(${[r, g, b].map((part) => Math.round(part + (255 - part) * paler))})`;
}

// Lines that were broken only to fit a phone are whole on paper.
const unbroken = (key, value) => (typeof value === "string" ? value.replaceAll("<BR>", "") : value);

function download(name, address) {
  const link = document.createElement("a");
  link.href = address;
  link.download = `${name.replace(/[^\p{L}\p{N}._]+/gu, "-").slice(0, 80)}.svg`;
  link.click();
}

function paint(figure) {
  const plot = figure.querySelector(".plot");
  const { data, layout } = dataOf(figure, themed);
  if (plot.offsetWidth > 480) layout.xaxis.title.text = unbroken("", layout.xaxis.title.text);
  const config = { displayModeBar: false, showTips: false, typesetMath: false };
  const size = { width: plot.offsetWidth || plot.layout.width, height: plot.offsetHeight || plot.layout.height };
  Plotly.react(plot, data, { ...layout, ...size, dragmode: DRAG }, config);
}

function draw(figure) {
  const plot = figure.querySelector(".plot");
  if (plot.data || !plot.offsetWidth) return;
  paint(figure);
  new ResizeObserver(() => {
    if (plot.offsetWidth && plot.offsetWidth !== plot.layout?.width) paint(figure);
  }).observe(plot);
}

async function save(figure) {
  const { data, layout, paper } = dataOf(figure, unbroken);
  const size = { format: "svg", width: paper.width, height: paper.height };
  const address = await Plotly.toImage({ data, layout: { ...layout, ...paper } }, size);
  download(figure.querySelector(".title").textContent, address);
}

DARK.addEventListener("change", () => {
  for (const plot of document.querySelectorAll(".chart .js-plotly-plot")) paint(plot.parentElement);
});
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
