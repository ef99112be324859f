// The reader's way through the knees.
const AHEAD = 3;
const undos = JSON.parse(sessionStorage.getItem(token) ?? "[]");
const visited = [];
let [current, page, busy, refreshes, adapting, unread] = [null, 0, false, 0, false, false];

const isBlind = () => $("blind").checked;
const view = () => ({ blind: isBlind(), show: $("show").value, order: $("order").value, text: $("text").value, page });
const kneeAt = (id, wait = false) => ask(`knees/${id}`, { blind: isBlind(), wait });
const complain = (error) => say(error.message);

/** One thing at a time, so that a key never lands on a knee that she has not seen. */
async function exclusively(work) {
  if (busy) return;
  busy = document.body.ariaBusy = true;
  say("");
  try {
    await work();
  } catch (error) {
    complain(error);
  }
  busy = document.body.ariaBusy = false;
}

async function refresh() {
  const turn = ++refreshes;
  const [listing, state] = await Promise.all([ask("knees", view()), ask("state")]);
  if (turn !== refreshes) return;
  drawList(listing, page, current?.id);
  const ended = adapting && !state.adaptation.running;
  adapting = state.adaptation.running;
  // The dialog does not open by itself, as it would take the keys from a reader at work.
  if (ended) unread = !$("adaptation").open;
  drawState(state, unread);
  if (ended) await reveal();
}

async function reveal() {
  const shown = current;
  const knee = shown && (await kneeAt(shown.id, true));
  // Its answer stays as she saw it, so that one from another tab is not replaced unseen.
  if (knee && current === shown) drawDetails(Object.assign(current, { model: knee.model }), isBlind());
}

async function lookAhead() {
  for (const id of await ask("upcoming", { ...view(), after: current?.id ?? "", count: AHEAD })) await picturesOf(id);
}

async function show(id) {
  const [knee, [picture, film]] = id ? await Promise.all([kneeAt(id), picturesOf(id)]) : [null, []];
  if (current && current.id !== id) visited.push(current.id);
  current = knee;
  showPictures(picture, film);
  drawDetails(knee, isBlind());
  markCurrent(id);
  $("empty").hidden = Boolean(picture);
  $("empty").textContent = knee?.status ?? "No knee is left to grade here. Choose from the list, or drop films on this page.";
  document.body.dataset.knee = id ?? "";
  Promise.all([reveal(), lookAhead().then(refresh)]).catch(complain);
}

async function goOn() {
  const [id] = await ask("upcoming", { ...view(), after: current?.id ?? "" });
  await show(id);
}

async function goBack() {
  if (!visited.length) return;
  const before = visited.length - 1;
  await show(visited.at(-1));
  visited.length = before;
}

async function save(id, grade, was) {
  try {
    await send(`knees/${id}/answer`, JSON.stringify({ grade, was }));
  } catch (error) {
    if (error.status === 409) await show(id);
    throw new Error(`Not saved. ${error.message}`);
  }
}

function keepUndos() {
  sessionStorage.setItem(token, JSON.stringify(undos));
  $("undo").disabled = !undos.length;
}

async function answer(grade) {
  if (!current || !viewer.picture) return;
  const knee = current;
  await save(knee.id, grade, knee.answer);
  undos.push({ id: knee.id, grade: knee.answer, was: grade });
  keepUndos();
  drawPrevious(Object.assign(knee, { answer: grade }));
  await goOn();
  const count = undos.length;
  kneeAt(knee.id, true).then((graded) => count === undos.length && drawPrevious(graded), complain);
}

async function undo() {
  if (!undos.length) return;
  const { id, grade, was } = undos.pop();
  keepUndos();
  drawPrevious(null);
  await save(id, grade, was);
  await show(id);
}

async function toggleHeatmap() {
  if (!current?.model) return say("The heatmap comes with the model's grade.");
  if (viewer.heatmap) viewer.heatmap = null;
  else {
    say("Drawing the heatmap…");
    const reply = await request(`knees/${current.id}/heatmap`, { blind: isBlind() });
    viewer.heatmap = await createImageBitmap(await reply.blob());
    say("");
  }
  drawKnee();
}

async function addFiles(files) {
  const [added, faults] = [[], []];
  for (const file of files) {
    say(`Adding ${file.name}…`);
    try {
      added.push((await (await send("films", file, { name: file.name })).json()).id);
    } catch (error) {
      faults.push(`${file.name}: ${file.size > 200e6 ? "past the limit of 200 MB" : error.message}`);
    }
  }
  if (added.length) await show(added[0]);
  say(faults.slice(0, 10).join("\n"));
}

async function download() {
  const warning = "The file has the model's grade of every knee, so your later answers will not count as blinded.";
  if (isBlind() && !confirm(warning)) return;
  const href = URL.createObjectURL(await (await request("grades.csv")).blob());
  Object.assign(document.createElement("a"), { href, download: "grades.csv" }).click();
}

async function adapt() {
  if (!unread) await send("adapt");
  [adapting, unread] = [!unread, false];
  $("adaptation").showModal();
  await refresh();
}

function allowOrders() {
  for (const option of $("order").options) option.disabled = isBlind() && ["doubt", "grade"].includes(option.value);
}

function turnTo(number) {
  page = number;
  $("list").scrollTop = 0;
  refresh().catch(complain);
}

function moveInList(step) {
  const rows = [...$("list").querySelectorAll("button")];
  const row = rows[rows.findIndex((own) => own.value === current?.id) + step];
  row?.focus();
  row?.click();
}

const WORK = { x: () => answer("ungraded"), u: undo, h: toggleHeatmap, arrowright: goOn, arrowleft: goBack };
const LOOKS = {
  w: () => adjust({ level: -0.04 }),
  s: () => adjust({ level: 0.04 }),
  a: () => adjust({ window: -0.06 }),
  d: () => adjust({ window: 0.06 }),
  "+": () => adjust({ zoom: 0.5 }),
  "=": () => adjust({ zoom: 0.5 }),
  "-": () => adjust({ zoom: -0.5 }),
  r: resetPicture,
  arrowdown: () => moveInList(1),
  arrowup: () => moveInList(-1),
  escape: () => say(""),
  "/": () => $("text").focus(),
  "?": () => $("keys").showModal(),
};
const PANS = { arrowleft: [0.1, 0], arrowright: [-0.1, 0], arrowup: [0, 0.1], arrowdown: [0, -0.1] };

function actionFor(event) {
  const key = event.key.toLowerCase();
  if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog[open]")) return null;
  if (event.target === $("text")) return key === "enter" ? () => $("text").blur() : null;
  if (key in PANS && event.target.matches("select, [type=range]")) return null;
  if (key in PANS && event.shiftKey) return () => pan(...PANS[key]);
  // On some keyboards, the top row gives digits only with Shift.
  const bare = !event.shiftKey && !(key in LOOKS) && event.code.match(/^Digit([0-4])$/)?.[1];
  const grade = /^[0-4]$/.test(key) ? key : bare;
  const work = grade ? () => answer(grade) : WORK[key];
  // A key that is held down must not grade a row of knees.
  return work ? () => event.repeat || exclusively(work) : LOOKS[key];
}

document.onkeydown = (event) => {
  const action = actionFor(event);
  if (!action) return;
  event.preventDefault();
  action();
};
$("answers").onclick = ({ target, detail }) => {
  const button = target.closest("button");
  if (button && detail < 2) exclusively(button.value ? () => answer(button.value) : undo);
};
$("list").onclick = ({ target }) => target.closest("button") && exclusively(() => show(target.closest("button").value));
$("blind").onchange = () => {
  const warning = "The list will show the model's grades. Your answers to those knees will not count as blinded.";
  if (!isBlind() && !confirm(warning)) return ($("blind").checked = true);
  $("order").value = isBlind() ? "random" : "doubt";
  page = 0;
  allowOrders();
  current = null;
  exclusively(goOn);
};
$("show").onchange = $("order").onchange = $("text").oninput = () => turnTo(0);
$("earlier").onclick = () => turnTo(page - 1);
$("later").onclick = () => turnTo(page + 1);
$("heatmap").onclick = () => exclusively(toggleHeatmap);
$("download").onclick = () => exclusively(download);
$("adapt").onclick = () => adapt().catch(complain);
$("help").onclick = () => $("keys").showModal();
$("message").onclick = () => say("");
$("add").onclick = () => $("files").click();
$("files").onchange = () => exclusively(() => addFiles([...$("files").files])).then(() => ($("files").value = ""));
document.ondragover = document.ondragleave = document.ondrop = (event) => {
  event.preventDefault();
  document.body.classList.toggle("dropping", event.type === "dragover");
  const files = event.type === "drop" ? [...event.dataTransfer.files] : [];
  if (files.length) exclusively(() => addFiles(files));
};

allowOrders();
keepUndos();
await exclusively(goOn);
setInterval(() => document.hidden || busy || refresh().catch(complain), 2000);
