// Draws the scene in #scene on #view: discs with a depth buffer, in parallel projection. Names are only ever text.
"use strict";
const scene = JSON.parse(document.getElementById("scene").textContent);
const canvas = document.getElementById("view"), pen = canvas.getContext("2d");
const choice = document.getElementById("layer"), numbers = document.getElementById("numbers");
const bytes = (text) => Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));
const clouds = scene.clouds.map((text) => new Int16Array(bytes(text).buffer));
const shades = scene.layers.map((layer) => bytes(layer.shades));
const dot = (a, b) => a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
const radians = Math.PI / 180;
let up = scene.angles[0] * radians, turn = scene.angles[1] * radians, zoom = 1, shift = [0, 0], waiting = false;

function draw() {
  waiting = false;
  const ratio = window.devicePixelRatio, layer = scene.layers[choice.selectedIndex], points = clouds[layer.cloud];
  const width = (canvas.width = Math.round(canvas.clientWidth * ratio));
  const height = (canvas.height = Math.round(canvas.clientHeight * ratio));
  if (!width || !height) return;
  const right = [-Math.sin(turn), Math.cos(turn), 0];
  const above = [-Math.sin(up) * Math.cos(turn), -Math.sin(up) * Math.sin(turn), Math.cos(up)];
  const toward = [Math.cos(up) * Math.cos(turn), Math.cos(up) * Math.sin(turn), Math.sin(up)];
  const side = zoom * Math.min(width, height), scale = (0.49 * side) / 32767;
  const place = (p) => [
    width / 2 + shift[0] * ratio + scale * dot(p, right),
    height / 2 + shift[1] * ratio - scale * dot(p, above),
  ];
  const image = pen.createImageData(width, height), depth = new Float32Array(width * height).fill(-Infinity);
  const count = points.length / 3, shade = shades[choice.selectedIndex];
  const radius = Math.min(Math.max((0.33 * side) / Math.sqrt(count), ratio), 5 * ratio), reach = Math.floor(radius);
  for (let i = 0; i < count; i++) {
    const point = points.subarray(3 * i, 3 * i + 3), near = dot(point, toward), [x, y] = place(point).map(Math.round);
    const haze = layer.haze * (0.5 - near / 65534), colour = layer.palette[shade[i]];
    for (let v = Math.max(y - reach, 0); v <= Math.min(y + reach, height - 1); v++) {
      for (let u = Math.max(x - reach, 0); u <= Math.min(x + reach, width - 1); u++) {
        const at = v * width + u;
        if ((u - x) ** 2 + (v - y) ** 2 > radius ** 2 || near <= depth[at]) continue;
        depth[at] = near;
        for (let c = 0; c < 3; c++) image.data[4 * at + c] = colour[c] + haze * (255 - colour[c]);
        image.data[4 * at + 3] = 255;
      }
    }
  }
  pen.putImageData(image, 0, 0);
  Object.assign(pen, { font: `${13 * ratio}px sans-serif`, textAlign: "center", textBaseline: "middle" });
  for (const mark of numbers.checked ? scene.marks : []) {
    const [x, y] = place(mark.center), size = scale * mark.radius;
    pen.beginPath();
    pen.arc(x, y, size, 0, 2 * Math.PI);
    pen.stroke();
    const text = String(mark.number), half = pen.measureText(text).width / 2 + 3 * ratio;
    pen.clearRect(x - half, y - size - 16 * ratio, 2 * half, 15 * ratio);
    pen.fillText(text, x, y - size - 8 * ratio);
  }
  scene.labels.forEach((label, k) => {
    const end = (length) => [(60 + length * right[k]) * ratio, height - (55 + length * above[k]) * ratio];
    pen.beginPath();
    pen.moveTo(...end(0));
    pen.lineTo(...end(28));
    pen.stroke();
    pen.fillText(label, ...end(44), 90 * ratio);
  });
  const stops = layer.palette.map((colour, k, all) => `rgb(${colour}) 0 ${(100 * (k + 1)) / all.length}%`);
  document.getElementById("key").style.background = `linear-gradient(90deg, ${stops})`;
  document.getElementById("low").textContent = layer.ends[0];
  document.getElementById("high").textContent = layer.ends[1];
}

function redraw() {
  if (!waiting) requestAnimationFrame(draw);
  waiting = true;
}

function rotate(across, down) {
  turn -= across;
  up = Math.min(Math.max(up + down, -Math.PI / 2), Math.PI / 2);
  redraw();
}

for (const layer of scene.layers) choice.add(new Option(layer.name));
canvas.addEventListener("pointerdown", (event) => canvas.setPointerCapture(event.pointerId));
canvas.addEventListener("pointermove", (event) => {
  if (!event.buttons) return;
  if (!event.shiftKey) return rotate(event.movementX / 150, event.movementY / 150);
  shift = [shift[0] + event.movementX, shift[1] + event.movementY];
  redraw();
});
canvas.addEventListener("keydown", (event) => {
  const step = { ArrowLeft: [-0.1, 0], ArrowRight: [0.1, 0], ArrowUp: [0, -0.1], ArrowDown: [0, 0.1] }[event.key];
  if (!step) return;
  event.preventDefault();
  rotate(...step);
});
canvas.addEventListener("wheel", (event) => {
  if (document.activeElement !== canvas) return; // until it is clicked, the wheel scrolls the page
  event.preventDefault();
  const before = zoom;
  zoom = Math.min(Math.max(zoom * Math.exp(-event.deltaY / 500), 0.3), 60);
  shift = shift.map((value) => (value * zoom) / before);
  redraw();
}, { passive: false });
choice.onchange = numbers.onchange = window.onresize = draw;
draw();
