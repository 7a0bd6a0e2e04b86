// Draws the modules' grids and graphs as SVG.
"use strict";

function shape(name, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) made.setAttribute(key, value);
  made.append(...children);
  return made;
}

function gridShape({ rows }, colours) {
  const outlines = colours.map(() => "");
  rows.forEach((row, y) => {
    for (const { 0: cells, 1: mark, index: x } of row.matchAll(/(\d)\1*/g)) {
      outlines[mark] += `M${x} ${y}h${cells.length}v1H${x}z`;
    }
  });
  const frame = { viewBox: `0 0 ${rows[0].length} ${rows.length}`, "shape-rendering": "crispEdges" };
  return shape("svg", frame, ...outlines.map((d, mark) => shape("path", { d, fill: colours[mark] })));
}

// Fruchterman and Reingold's layout, from a circle and with no randomness, in the unit square.
function placed(size, links) {
  const turn = (2 * Math.PI) / size;
  const points = Array.from({ length: size }, (_, i) => [Math.sin(i * turn), -Math.cos(i * turn)]);
  const ideal = 1.5 / Math.sqrt(size);
  for (let heat = 0.1; heat > 0.002; heat *= 0.96) {
    const moves = points.map(([x, y]) => [-x, -y]); // Keeps unlinked nodes near.
    const push = (a, b, force) => {
      const x = points[a][0] - points[b][0];
      const y = points[a][1] - points[b][1];
      const strength = force(x * x + y * y + 1e-9);
      moves[a][0] += x * strength;
      moves[a][1] += y * strength;
      moves[b][0] -= x * strength;
      moves[b][1] -= y * strength;
    };
    const repel = (squared) => (ideal * ideal) / squared;
    for (let a = 0; a < size; a++) for (let b = 0; b < a; b++) push(a, b, repel);
    for (const [a, b] of links) push(a, b, (squared) => -Math.sqrt(squared) / ideal);
    moves.forEach(([x, y], i) => {
      const scale = Math.min(1, heat / Math.hypot(x, y));
      points[i] = [points[i][0] + x * scale, points[i][1] + y * scale];
    });
  }
  const ranges = [0, 1].map((d) => [Math.min, Math.max].map((end) => end(...points.map((p) => p[d]))));
  const extent = Math.max(...ranges.map(([low, high]) => high - low)) || 1;
  return points.map((p) => ranges.map(([low, high], d) => 0.5 + (p[d] - (low + high) / 2) / extent));
}

function graphShape({ nodes, links, directed }, colours) {
  const points = placed(nodes.length, links).map((point) => point.map((v) => 6 + 88 * v));
  const r = Math.min(2.6, 13 / Math.sqrt(nodes.length));
  const lines = links.map(([a, b]) => {
    const line = `M${points[a]}L${points[b]}`;
    if (!directed) return line;
    const angle = Math.atan2(points[a][1] - points[b][1], points[a][0] - points[b][0]);
    const back = (far, by) => [Math.cos, Math.sin].map((f, d) => points[b][d] + far * f(angle + by));
    return `${line}M${back(2.2 * r, 0.25)}L${back(r, 0)}L${back(2.2 * r, -0.25)}`;
  });
  const dots = points.map(([cx, cy], i) => {
    const fill = colours[nodes[i]] ?? "#c9d0d8";
    return shape("circle", { cx, cy, r, fill, stroke: "#fff", "stroke-width": r / 5 }, shape("title", {}, i));
  });
  const stroke = { fill: "none", stroke: "#9aa4b0", "stroke-width": r / 7 };
  return shape("svg", { viewBox: "0 0 100 100" }, shape("path", { d: lines.join(""), ...stroke }), ...dots);
}

// Returns a picture as a file of its own, under its title and above the key to its colours.
function framed(drawn, title, key) {
  const [side, margin, line] = [480, 16, 20];
  const lines = title.flatMap((text) => text.match(/\S.{0,54}(?=\s|$)|\S{55}/gu) ?? []);
  const { width, height } = drawn.viewBox.baseVal;
  const [top, tall] = [margin + lines.length * line + 6, (side * height) / Math.max(width, height)];
  const picture = drawn.cloneNode(true);
  for (const [name, value] of Object.entries({ x: margin, y: top, width: side, height: tall })) picture.setAttribute(name, value);
  const words = (text, x, y) => shape("text", { x, y: y + 14, fill: "#1b2430" }, text);
  const entries = key.flatMap(([label, fill], at) => {
    const y = top + tall + 10 + at * line;
    return [shape("rect", { x: margin, y: y + 3, width: 12, height: 12, fill }), words(label, margin + 18, y)];
  });
  const size = { width: side + 2 * margin, height: Math.ceil(top + tall + 10 + key.length * line + margin) };
  const font = { "font-family": "Helvetica, Arial, sans-serif", "font-size": 14 };
  const heading = lines.map((text, at) => words(text, margin, margin + at * line));
  return shape("svg", { ...size, ...font }, shape("rect", { ...size, fill: "#fff" }), ...heading, picture, ...entries);
}

function setUpGallery(gallery) {
  const key = [...gallery.querySelectorAll(".key span")];
  const colourOf = new Map(key.map((entry) => [entry.textContent, entry.firstChild.style.backgroundColor]));
  for (const tile of gallery.querySelectorAll("figure")) {
    const picture = dataOf(tile);
    const colours = picture.labels.map((label) => colourOf.get(label) ?? "#6b7480");
    const drawn = (picture.type === "grid" ? gridShape : graphShape)(picture, colours);
    const title = [...tile.querySelectorAll("p")].map((line) => line.textContent);
    const name = title.join(", ");
    drawn.setAttribute("role", "img");
    drawn.setAttribute("aria-label", name);
    tile.prepend(drawn);
    tile.querySelector(".save").onclick = () => {
      const file = framed(drawn, title, picture.labels.map((label, at) => [label, colours[at]]));
      download(name, `data:image/svg+xml,${encodeURIComponent(new XMLSerializer().serializeToString(file))}`);
    };
  }
}
