// The large picture, with window, level and zoom, and the small one of the whole film.
const $ = (id) => document.getElementById(id);
const FIRST_LOOK = { window: 1, level: 0.5, zoom: 1 };
const viewer = { picture: null, film: null, windowed: null, heatmap: null, x: 0, y: 0 };

/** The server puts the usual window on the middle half of the 16 bits. */
function windowed({ greys, width, height }, span = 1, level = 0.5) {
  const image = new ImageData(width, height);
  const black = 16384 + 32768 * (level - span / 2);
  const scale = 255 / (32768 * span);
  const { data } = image;
  for (let i = 0; i < greys.length; i++) {
    data[4 * i] = data[4 * i + 1] = data[4 * i + 2] = (greys[i] - black) * scale;
    data[4 * i + 3] = 255;
  }
  const canvas = new OffscreenCanvas(width, height);
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}

/** Draws `source` as large as fits, and returns where. */
function fit(canvas, source, zoom = 1, x = 0, y = 0) {
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = canvas.clientHeight * devicePixelRatio;
  if (!source) return null;
  const scale = zoom * Math.min(canvas.width / source.width, canvas.height / source.height);
  const [width, height] = [source.width * scale, source.height * scale];
  const [left, top] = [(canvas.width - width) / 2 + x * width, (canvas.height - height) / 2 + y * height];
  const pen = canvas.getContext("2d");
  pen.imageSmoothingQuality = "high";
  pen.drawImage(source, left, top, width, height);
  return { pen, left, top, width, height };
}

const setting = (name) => $(name).valueAsNumber;

function drawKnee() {
  const reach = (1 - 1 / setting("zoom")) / 2;
  for (const axis of ["x", "y"]) viewer[axis] = Math.max(-reach, Math.min(reach, viewer[axis]));
  viewer.windowed ??= viewer.picture && windowed(viewer.picture, setting("window"), setting("level"));
  fit($("knee"), viewer.heatmap ?? viewer.windowed, setting("zoom"), viewer.x, viewer.y);
  $("heatmap").ariaPressed = Boolean(viewer.heatmap);
}

function drawFilm() {
  const drawn = fit($("film"), viewer.film && windowed(viewer.film));
  if (!drawn || !viewer.film.box) return;
  const { pen, left, top, width, height } = drawn;
  const [a, b, c, d] = viewer.film.box;
  Object.assign(pen, { strokeStyle: "#7fb2d6", lineWidth: 1.5 * devicePixelRatio });
  pen.strokeRect(left + a * width, top + b * height, (c - a) * width, (d - b) * height);
}

function adjust(changes) {
  for (const [name, change] of Object.entries(changes)) $(name).value = setting(name) + change;
  if (!("zoom" in changes)) viewer.windowed = null;
  drawKnee();
}

function pan(x, y) {
  viewer.x += x / setting("zoom");
  viewer.y += y / setting("zoom");
  drawKnee();
}

function resetPicture() {
  for (const [name, value] of Object.entries(FIRST_LOOK)) $(name).value = value;
  viewer.windowed = viewer.heatmap = null;
  drawKnee();
}

function showPictures(picture, film) {
  Object.assign(viewer, { picture, film });
  resetPicture();
  drawFilm();
}

for (const name in FIRST_LOOK) $(name).oninput = () => adjust({ [name]: 0 });
$("reset").onclick = $("knee").ondblclick = resetPicture;
$("knee").onpointerdown = (event) => $("knee").setPointerCapture(event.pointerId);
$("knee").onpointermove = ({ buttons, shiftKey, movementX: x, movementY: y }) => {
  if (!buttons) return;
  const size = Math.min($("knee").clientWidth, $("knee").clientHeight);
  if (setting("zoom") > 1 && !shiftKey) pan(x / size, y / size);
  else adjust({ window: x / 400, level: y / 400 });
};
$("knee").onwheel = (event) => {
  event.preventDefault();
  adjust({ zoom: -Math.sign(event.deltaY) * 0.15 * setting("zoom") });
};
new ResizeObserver(() => (drawKnee(), drawFilm())).observe($("stage"));
resetPicture();
