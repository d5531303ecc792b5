// Draws the scene in #scene on #view, as discs or triangles with a depth buffer in parallel projection, and an upright
// slice of it on #section. Lengths are in radii of the cloud. Names are only ever text.
"use strict";
const MOST_MARKS = 60; // numbered holes in the view: more would hide the cloud
const CLOSE_ZOOM = 4; // from this zoom on, the further points round the holes are drawn too
const AROUND = 1.8; // how far the view of one hole reaches, in its radii
const GRIP = 9; // how near to the section's line a drag must start, in pixels
const EDGE_PIXELS = 14; // triangles show their edges when those are about so long, or longer
const INK = "#1d2329", BEFORE = "#9aa3ab";

const element = (id) => document.getElementById(id);
const scene = JSON.parse(element("scene").textContent);
const [canvas, choice, numbers, cutting, thickness, stretch] =
  ["view", "layer", "numbers", "cutting", "thickness", "stretch"].map(element);
const bytes = (text) => Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));
const clouds = scene.clouds.map((text) => new Float32Array(bytes(text).buffer));
const shades = scene.layers.map((layer) => bytes(layer.shades));
const skin = scene.layers[0].faces === undefined ? null :
  { points: new Float32Array(bytes(scene.layers[0].points).buffer), faces: new Uint32Array(bytes(scene.layers[0].faces).buffer) };
const dot = (a, b) => a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const rounded = (value) => String(Number(value.toPrecision(3)));
const radians = Math.PI / 180, pitch = 2 / Math.sqrt(Math.max(...scene.overview));
let up = scene.angles[0] * radians, turn = scene.angles[1] * radians;
let zoom, focus, chosen, ends, held = null, waiting = false;

// The section's line runs across the view, through the focus. `hole` is the mark to go to, or null for the whole cloud.
function visit(hole) {
  [chosen, focus, zoom] = [hole, hole ? [...hole.center] : [0, 0, 0], 1];
  element("cut").hidden = !cutting.checked;
  const { right, above, scale } = camera();
  const [wide, tall] = hole ? [AROUND * hole.radius, AROUND * hole.radius] : [right, above].map(extent);
  zoom = (0.45 * Math.min(canvas.clientWidth / wide, canvas.clientHeight / tall)) / scale || 1;
  ends = [-wide, wide].map((along) => focus.map((value, k) => value + (hole ? 1 : 0.8) * along * right[k]));
  draw();
}

// How far all but a few of the result's points reach from the middle, in a direction.
function extent(direction) {
  const reaches = Float32Array.from({ length: scene.overview[0] }, (_, i) => dot(clouds[0].subarray(3 * i), direction));
  return Math.max(reaches.map(Math.abs).sort().at(-1 - (reaches.length >> 9)), 0.1);
}

// The directions of the view, its CSS pixels to a unit of length, and a point's place in those pixels.
function camera() {
  const right = [-Math.sin(turn), Math.cos(turn), 0];
  const above = [-Math.sin(up) * Math.cos(turn), -Math.sin(up) * Math.sin(turn), Math.cos(up)];
  const toward = [Math.cos(up) * Math.cos(turn), Math.cos(up) * Math.sin(turn), Math.sin(up)];
  const scale = 0.49 * zoom * Math.min(canvas.clientWidth, canvas.clientHeight);
  const left = canvas.clientWidth / 2 - scale * dot(focus, right), top = canvas.clientHeight / 2 + scale * dot(focus, above);
  return { right, above, toward, scale, place: (p) => [left + scale * dot(p, right), top - scale * dot(p, above)] };
}

// The section's length and width, and a point's distance along it, which is NaN outside it.
function slice() {
  const [start, end] = ends, length = Math.hypot(end[0] - start[0], end[1] - start[1]) || 1e-9;
  const x = (end[0] - start[0]) / length, y = (end[1] - start[1]) / length;
  const width = (chosen ? Math.min(length / 12, 2 * pitch) : 2 * pitch) * 2 ** thickness.value;
  const along = (p) => {
    const a = (p[0] - start[0]) * x + (p[1] - start[1]) * y, across = (p[1] - start[1]) * x - (p[0] - start[0]) * y;
    const near = !chosen || Math.abs(p[2] - start[2]) < length / 2;
    return near && a >= 0 && a <= length && Math.abs(across) <= width / 2 ? a : NaN;
  };
  return { length, width, along };
}

// Clear a canvas, and return a pen that works in CSS pixels.
function fresh(sheet) {
  const ratio = window.devicePixelRatio, pen = sheet.getContext("2d");
  [sheet.width, sheet.height] = [Math.round(sheet.clientWidth * ratio), Math.round(sheet.clientHeight * ratio)];
  pen.scale(ratio, ratio);
  return Object.assign(pen, { font: "13px sans-serif", textAlign: "center", textBaseline: "middle" });
}

function drawPoints(pen, { toward, scale, place }) {
  const layer = scene.layers[choice.selectedIndex], points = clouds[layer.cloud], shade = shades[choice.selectedIndex];
  const { width, height } = canvas, ratio = window.devicePixelRatio, along = cutting.checked ? slice().along : () => NaN;
  const image = pen.createImageData(width, height), depth = new Float32Array(width * height).fill(-Infinity);
  const count = zoom < CLOSE_ZOOM ? scene.overview[layer.cloud] : points.length / 3, middle = dot(focus, toward);
  const usual = ratio * clamp(0.33 * scale * pitch, 1, 2.9);
  for (let i = 0; i < count; i++) {
    const point = [points[3 * i], points[3 * i + 1], points[3 * i + 2]], bold = shade[i] === layer.bold;
    const [x, y] = place(point).map((value) => Math.round(value * ratio)), near = dot(point, toward) - middle;
    const radius = bold ? usual + 1.5 * ratio : usual, reach = Math.floor(radius), front = bold ? Infinity : near;
    const haze = bold ? 0 : layer.haze * clamp(0.5 - (near * zoom) / 2, 0, 1), light = along(point) >= 0 ? 0.45 : 1;
    const colour = layer.palette[shade[i]];
    for (let v = Math.max(y - reach, 0); v <= Math.min(y + reach, height - 1); v++) {
      for (let u = Math.max(x - reach, 0); u <= Math.min(x + reach, width - 1); u++) {
        const at = v * width + u;
        if ((u - x) ** 2 + (v - y) ** 2 > radius ** 2 || front <= depth[at]) continue;
        depth[at] = front;
        for (let c = 0; c < 3; c++) image.data[4 * at + c] = light * (colour[c] + haze * (255 - colour[c]));
        image.data[4 * at + 3] = 255;
      }
    }
  }
  shadeEdges(image, depth, scale * ratio, Math.ceil(usual));
  pen.putImageData(image, 0, 0);
}

// Each triangle is lit from the upper left, and its back is darker than its front.
function drawFaces(pen, { right, above, toward, scale, place }) {
  const { width, height } = canvas, ratio = window.devicePixelRatio, { points, faces } = skin, { palette } = scene.layers[0];
  const image = pen.createImageData(width, height), depth = new Float32Array(width * height).fill(-Infinity);
  const [left, top] = place([0, 0, 0]), seen = new Float64Array(points.length), side = scale * scene.layers[0].side;
  for (let i = 0; i < points.length; i += 3) {
    const point = [points[i], points[i + 1], points[i + 2]];
    seen[i] = ratio * (left + scale * dot(point, right));
    seen[i + 1] = ratio * (top - scale * dot(point, above));
    seen[i + 2] = ratio * scale * dot(point, toward);
  }
  for (let face = 0; 3 * face < faces.length; face++) {
    const a = 3 * faces[3 * face], b = 3 * faces[3 * face + 1], c = 3 * faces[3 * face + 2], x = seen[a], y = seen[a + 1];
    const ux = seen[b] - x, uy = seen[b + 1] - y, uz = seen[b + 2] - seen[a + 2];
    const vx = seen[c] - x, vy = seen[c + 1] - y, vz = seen[c + 2] - seen[a + 2];
    const nx = uy * vz - uz * vy, ny = uz * vx - ux * vz, nz = ux * vy - uy * vx, colour = palette[shades[0][face]];
    const lit = Math.abs(0.82 * nz - 0.35 * nx - 0.45 * ny) / Math.sqrt(nx * nx + ny * ny + nz * nz);
    const light = (0.4 + 0.6 * lit) * (nz < 0 ? 1 : 0.7), edge = side > EDGE_PIXELS ? 0.6 / (side * ratio) : 0;
    const lastRow = Math.min(y + Math.max(0, uy, vy), height - 1), lastColumn = Math.min(x + Math.max(0, ux, vx), width - 1);
    for (let row = Math.max(Math.ceil(y + Math.min(0, uy, vy)), 0); row <= lastRow; row++) {
      for (let column = Math.max(Math.ceil(x + Math.min(0, ux, vx)), 0); column <= lastColumn; column++) {
        const s = ((column - x) * vy - (row - y) * vx) / nz, t = ((row - y) * ux - (column - x) * uy) / nz;
        const inside = Math.min(s, t, 1 - s - t), near = seen[a + 2] + s * uz + t * vz, at = row * width + column;
        if (!(inside >= 0) || near <= depth[at]) continue;
        depth[at] = near;
        for (let k = 0; k < 3; k++) image.data[4 * at + k] = colour[k] * light * (inside < edge ? 0.8 : 1);
        image.data[4 * at + 3] = 255;
      }
    }
  }
  pen.putImageData(image, 0, 0);
}

// Darken what lies just behind something else, so that a cloud of one colour shows its relief.
function shadeEdges({ data, width }, depth, scale, step) {
  for (let at = step * width; at < depth.length - step * width; at++) {
    if (!Number.isFinite(depth[at])) continue;
    const nearest = Math.max(depth[at - step], depth[at + step], depth[at - step * width], depth[at + step * width]);
    const light = 1 - 0.3 * clamp(((nearest - depth[at]) * scale) / (12 * step), 0, 1);
    for (let c = 0; c < 3; c++) data[4 * at + c] *= light;
  }
}

function line(pen, from, to) {
  pen.beginPath();
  pen.moveTo(...from);
  pen.lineTo(...to);
  pen.stroke();
}

function ring(pen, x, y, radius) {
  pen.beginPath();
  pen.arc(x, y, radius, 0, 2 * Math.PI);
  pen.stroke();
}

function drawMarks(pen, { right, above, scale, place }) {
  for (const mark of numbers.checked ? new Set([...scene.marks.slice(0, MOST_MARKS), chosen]) : []) {
    if (!mark) continue;
    const [x, y] = place(mark.center), size = scale * mark.radius, half = pen.measureText(mark.name).width / 2 + 3;
    ring(pen, x, y, size);
    pen.clearRect(x - half, y - size - 16, 2 * half, 15);
    pen.fillText(mark.name, x, y - size - 8);
  }
  scene.labels.forEach((label, k) => {
    const end = (length) => [60 + length * right[k], canvas.clientHeight - 55 - length * above[k]];
    line(pen, end(0), end(28));
    pen.fillText(label, ...end(44), 90);
  });
  if (!cutting.checked) return;
  line(pen, ...ends.map(place));
  ends.map(place).forEach(([x, y], k) => {
    ring(pen, x, y, GRIP);
    pen.fillStyle = "white";
    pen.fill();
    pen.fillStyle = INK;
    pen.fillText("AB"[k], x, y + 1);
  });
}

// The input in grey, and over it the result. Its heights span all but the farthest few points.
function drawSection() {
  const sheet = element("section"), pen = fresh(sheet), { length, width, along } = slice();
  const found = clouds.map((points) => {
    const inside = [];
    for (let i = 0; i < points.length; i += 3) {
      const a = along([points[i], points[i + 1], points[i + 2]]);
      if (a >= 0) inside.push([a, points[i + 2], i / 3]);
    }
    return inside;
  });
  const heights = found.flat().map((point) => point[1]).sort((a, b) => a - b), few = heights.length >> 9;
  const low = heights[few] ?? 0, high = heights.at(-1 - few) ?? 0, left = 72, room = sheet.clientHeight - 24;
  const fitting = room / (high - low || length), wide = (sheet.clientWidth - left - 20) / length;
  const [across, tall] = stretch.checked ? [wide, fitting] : [0, 0].fill(Math.min(wide, fitting));
  const row = (z) => sheet.clientHeight / 2 - tall * (z - (low + high) / 2);
  const first = skin ? 1 : 0; // of the layers of points
  const layer = scene.layers[choice.selectedIndex].cloud ? first : Math.max(choice.selectedIndex, first);
  for (const cloud of [1, 0]) {
    for (const [a, z, i] of found[cloud]) {
      const size = cloud ? 4 : 2.5;
      pen.fillStyle = cloud ? BEFORE : `rgb(${scene.layers[layer].palette[shades[layer][i]]})`;
      pen.fillRect(left + across * a - size / 2, row(z) - size / 2, size, size);
    }
  }
  pen.fillStyle = INK;
  pen.fillText("A", left, 10);
  pen.fillText("B", left + across * length, 10);
  const digits = clamp(2 - Math.floor(Math.log10((high - low || length) * scene.unit)), 0, 12);
  for (const z of heights.length ? [low, high] : []) {
    pen.fillText((z * scene.unit + scene.middle[2]).toFixed(digits), left / 2 - 4, row(z), left - 12);
  }
  element("measures").textContent =
    `${rounded(length * scene.unit)} long, ${rounded(width * scene.unit)} thick, height × ${rounded(tall / across)}. ` +
    `${clouds[1].length ? "The input is grey. " : ""}Drag the line, or its ends A and B.`;
}

// A ramp between its two ends, or each colour with its name.
function drawKey() {
  const { key, palette } = scene.layers[choice.selectedIndex], colours = palette.map((colour) => `rgb(${colour})`);
  const patch = (background, className) => Object.assign(document.createElement("i"), { className, style: `background: ${background}` });
  const ramp = () => [key[0], patch(`linear-gradient(90deg, ${colours})`, "ramp"), key[1]];
  const named = () => key.flatMap((name, k) => [patch(colours[k], ""), name]);
  element("key").replaceChildren(...(key.length && key.length < colours.length ? ramp() : named()));
}

function draw() {
  waiting = false;
  element("cut").hidden = !cutting.checked;
  drawKey();
  const pen = fresh(canvas);
  if (!canvas.width || !canvas.height) return;
  (skin && !choice.selectedIndex ? drawFaces : drawPoints)(pen, camera());
  drawMarks(pen, camera());
  if (cutting.checked) drawSection();
}

function redraw() {
  if (!waiting) requestAnimationFrame(draw);
  waiting = true;
}

function rotate(across, down) {
  turn -= across;
  up = clamp(up + down, -Math.PI / 2, Math.PI / 2);
}

// The ends of the section that a drag from here would move: one, both, or none.
function grasp(event) {
  if (!cutting.checked || event.shiftKey) return [];
  const places = ends.map(camera().place).map(([x, y]) => [x - event.offsetX, y - event.offsetY]);
  const nearest = places.findIndex((place) => Math.hypot(...place) <= GRIP + 2);
  if (nearest >= 0) return [ends[nearest]];
  const [[ax, ay], [bx, by]] = places;
  return ax * bx + ay * by < 0 && Math.abs(ax * by - ay * bx) < GRIP * Math.hypot(bx - ax, by - ay) ? ends : [];
}

function drag(event) {
  const { right, above, scale } = camera(), x = event.movementX / scale, y = event.movementY / scale;
  const tilt = Math.sin(up), forward = y / (Math.abs(tilt) < 0.2 ? 0.2 : tilt); // seen edge-on, a level move has no end
  for (const end of held ?? []) {
    end[0] += x * right[0] + forward * Math.cos(turn);
    end[1] += x * right[1] + forward * Math.sin(turn);
  }
  if (held?.length) return;
  if (event.shiftKey) focus = focus.map((value, k) => value - x * right[k] + y * above[k]);
  else rotate(event.movementX / 150, event.movementY / 150);
}

for (const layer of scene.layers) choice.add(new Option(layer.name));
canvas.addEventListener("pointerdown", (event) => {
  held = grasp(event);
  if (event.isTrusted) canvas.setPointerCapture(event.pointerId);
});
canvas.addEventListener("pointerup", () => (held = null));
canvas.addEventListener("pointermove", (event) => {
  if (!event.buttons) return void (canvas.style.cursor = grasp(event).length ? "move" : "");
  drag(event);
  redraw();
});
canvas.addEventListener("keydown", (event) => {
  const step = { ArrowLeft: [-0.1, 0], ArrowRight: [0.1, 0], ArrowUp: [0, -0.1], ArrowDown: [0, 0.1] }[event.key];
  if (!step) return;
  event.preventDefault();
  rotate(...step);
  redraw();
});
canvas.addEventListener("wheel", (event) => {
  if (document.activeElement !== canvas) return; // until it is clicked, the wheel scrolls the page
  event.preventDefault();
  zoom = clamp(zoom * Math.exp(-event.deltaY / 500), 0.01, 1e4);
  redraw();
}, { passive: false });
for (const row of document.querySelectorAll("[data-mark]")) {
  row.addEventListener("click", () => {
    visit(scene.marks[row.dataset.mark]);
    element("controls").scrollIntoView();
  });
}
element("home").onclick = () => visit(null);
choice.onchange = numbers.onchange = cutting.onchange = stretch.onchange = thickness.oninput = window.onresize = draw;
if (scene.labels.length < 3) [cutting.checked, cutting.parentNode.hidden] = [false, true];
numbers.parentNode.hidden = !scene.marks.length;
visit(null);
