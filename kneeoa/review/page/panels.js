// What the server says, as elements. Text is only ever set as text.
function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

const HALVES = { left: "◧ ", right: "◨ " };
const percent = (share) => `${Math.round(100 * share)}%`;
const answerName = (answer) => (answer === "ungraded" ? "cannot be graded" : `KL${answer}`);
const isRefused = (knee) => knee.status && knee.status !== "ok";

function rangeOf({ range_low: low, range_high: high }) {
  if (low === null) return "";
  return low === high ? `range KL${low} alone` : `range KL${low} to KL${high}`;
}

function say(text) {
  $("message").textContent = text;
  $("message").hidden = !text;
}

function modelParts(knee, blind) {
  if (isRefused(knee)) return [element("p", "refused", `No grade from the model. ${knee.status}`)];
  const { model } = knee;
  if (!model) {
    if (!blind || knee.answer) return [element("p", "note", "Grading…")];
    const seen = knee.shown ? " It has been shown before, so your answer will not count as blinded." : "";
    return [element("p", "note", `The model's grade is hidden until you have given yours.${seen}`)];
  }
  const bars = model.probabilities.map((share, index) => {
    const bar = element("i", "");
    bar.style.width = percent(share);
    const kind = index === model.prediction ? "bar likeliest" : "bar";
    return element("div", kind, element("span", "", model.classes[index]), bar, element("span", "", percent(share)));
  });
  const title = element("h3", "", "Model ", element("b", "", model.name), rangeOf(model));
  return [title, ...bars, element("p", "flagged", model.review ? "Flagged for review" : "")];
}

function drawDetails(knee, blind) {
  const where = [knee?.place && `on the picture's ${knee.place}`, knee?.side && `side ${knee.side}`];
  $("name").textContent = knee?.name ?? "";
  $("where").textContent = where.filter(Boolean).join(", ");
  $("model").replaceChildren(...(knee ? modelParts(knee, blind) : []));
  $("heatmap").disabled = !knee?.model;
  for (const button of $("answers").querySelectorAll("[value]")) {
    button.ariaPressed = button.value === knee?.answer;
    button.disabled = !viewer.picture;
  }
}

function drawPrevious(knee) {
  if (!knee?.answer) return $("previous").replaceChildren();
  const model = knee.model ? [". Model: ", element("b", "", knee.model.name), ` ${rangeOf(knee.model)}`] : [];
  const own = element("b", "", answerName(knee.answer));
  $("previous").replaceChildren("Saved ", element("bdi", "", knee.name), element("br", ""), "You: ", own, ...model);
}

function listRow(knee) {
  const model = isRefused(knee) ? "refused" : (knee.model?.name ?? "") + (knee.model?.review ? " ?" : "");
  const row = element(
    "button",
    "row",
    element("bdi", "", (HALVES[knee.place] ?? "") + knee.name),
    element("span", "", knee.answer === "ungraded" ? "X" : knee.answer),
    element("span", isRefused(knee) || knee.model?.review ? "flagged" : "", model),
  );
  Object.assign(row, { value: knee.id, tabIndex: -1, title: isRefused(knee) ? knee.status : knee.name });
  return element("li", "", row);
}

/** The list is one stop for the Tab key. */
function markCurrent(id) {
  const rows = [...$("list").querySelectorAll("button")];
  const stop = rows.find((row) => row.value === id) ?? rows[0];
  for (const row of rows) Object.assign(row, { ariaCurrent: row.value === id, tabIndex: row === stop ? 0 : -1 });
}

let listed = "";

function drawList(listing, page, id) {
  if (listed !== (listed = JSON.stringify(listing.knees))) {
    const focused = $("list").querySelector(":focus")?.value;
    $("list").replaceChildren(...listing.knees.map(listRow));
    if (focused) $("list").querySelector(`[value="${focused}"]`)?.focus();
  }
  const pages = listing.pages > 1 ? `, page ${page + 1} of ${listing.pages}` : "";
  $("count").textContent = listing.count.toLocaleString("en") + (pages || " listed");
  $("earlier").disabled = page === 0;
  $("later").disabled = page + 1 >= listing.pages;
  markCurrent(id);
}

function agreementText({ answered, pairs, accuracy, within_one: near, qwk, swayed, learned }) {
  const parts = [`${answered} answered`];
  if (pairs) parts.push(`of ${pairs} blinded, ${percent(accuracy)} agree, ${percent(near)} within one`);
  if (qwk !== undefined && pairs >= 10) parts.push(`QWK ${qwk.toFixed(2)}`);
  if (swayed) parts.push(`${swayed} not blinded`);
  if (learned) parts.push(`${learned} that the model learned from`);
  return parts.join(" · ");
}

function outcomeParts({ running, lines = [], table }) {
  if (running) return [element("p", "note", "This takes up to a minute for 50 knees. You can close this and go on.")];
  const row = (tag, cells) => element("tr", "", ...cells.map((cell) => element(tag, "", cell)));
  const parts = lines.map((line) => element("p", "", line));
  if (!table?.[1].length) return parts;
  const scores = element("table", "", row("th", table[0]), ...table[1].map((cells) => row("td", cells)));
  return [parts[0], scores, element("p", "note", "Each knee was held out with its patient. Brackets hold 95% intervals."), ...parts.slice(1)];
}

let outcome = "";

function drawState(state) {
  const done = state.graded >= state.films;
  $("agreement").textContent = agreementText(state.agreement);
  $("download").disabled = !done || !state.films;
  $("download").textContent = done ? "Download grades" : `Grading ${state.graded} of ${state.films}`;
  $("adapt").textContent = state.adaptation.running ? "Adapting…" : "Adapt the model";
  if (outcome !== (outcome = JSON.stringify(state.adaptation))) $("outcome").replaceChildren(...outcomeParts(state.adaptation));
  if (state.synthetic) $("caveat").textContent = "This model was trained on synthetic phantoms.";
  if (state.failure) say(state.failure);
}
