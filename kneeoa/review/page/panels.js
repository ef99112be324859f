// What the server says, as elements. Text is only ever set as text.
function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

const HALVES = { left: "◧ ", right: "◨ " };
const KEPT_END = 9;
const percent = (share) => `${Math.round(100 * share)}%`;
const answerName = (answer) => (answer === "ungraded" ? "cannot be graded" : `KL${answer}`);
const isRefused = (knee) => knee.status && knee.status !== "ok";

function rangeOf({ range_low: low, range_high: high }) {
  if (low === null) return "";
  return low === high ? `range KL${low} only` : `range KL${low} to KL${high}`;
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
  const range = knee.model && rangeOf(knee.model);
  const model = knee.model ? [". Model: ", element("b", "", knee.model.name), range && `, ${range}`] : [];
  const own = element("b", "", answerName(knee.answer));
  $("previous").replaceChildren("Saved ", element("bdi", "", knee.name), element("br", ""), "You: ", own, ...model);
}

function listRow(knee) {
  const model = isRefused(knee) ? "refused" : (knee.model?.name ?? "") + (knee.model?.review ? " ?" : "");
  // A long name is cut in its middle, because its end tells it from its neighbours.
  const letters = [...(HALVES[knee.place] ?? ""), ...knee.name];
  const parts = [letters.slice(0, -KEPT_END), letters.slice(-KEPT_END)];
  const row = element(
    "button",
    "row",
    element("bdi", "", ...parts.map((part) => element("span", "", part.join("")))),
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

function agreementParts({ pairs, accuracy, within_one: near, qwk, swayed, learned }, model) {
  const kappa = qwk !== undefined && pairs >= 10 ? `, QWK ${qwk.toFixed(2)}` : "";
  const scores = pairs ? `Of ${pairs} blinded: ${percent(accuracy)} the same, ${percent(near)} within one${kappa}.` : "No grade to compare yet.";
  const others = [swayed && `${swayed} not blinded`, learned && `${learned} that the model learned from`].filter(Boolean);
  const left = others.length ? `Not counted: ${others.join(", ")}.` : "";
  return [element("h3", "", "Agreement with ", element("bdi", "", model || "the model")), element("p", "", scores), element("p", "", left)];
}

function outcomeParts({ running, lines = [], table, knees }) {
  if (running) return [element("p", "note", "This takes up to a minute for 50 knees. You can close this and go on.")];
  const row = (tag, cells) => element("tr", "", ...cells.map((cell) => element(tag, "", cell)));
  const parts = lines.map((line) => element("p", "", line));
  if (!table?.[1].length) return parts;
  const scores = element("table", "", row("th", table[0]), ...table[1].map((cells) => row("td", cells)));
  return [parts[0], scores, element("p", "note", `Each of ${knees} knees was held out with its patient. Brackets hold 95% intervals.`), ...parts.slice(1)];
}

let outcome = "";

function drawState(state, unread) {
  const done = state.graded >= state.films;
  $("answered").textContent = `${state.reader && `${state.reader}: `}${state.agreement.answered} answered`;
  $("agreement").replaceChildren(...agreementParts(state.agreement, state.model));
  $("download").disabled = !done || !state.films || Boolean(state.adaptation.running);
  $("download").textContent = done ? "Download grades" : `Grading ${state.graded} of ${state.films}`;
  $("adapt").textContent = state.adaptation.running ? "Adapting…" : unread ? "See the adaptation" : "Adapt the model";
  $("adapt").classList.toggle("flagged", unread);
  if (outcome !== (outcome = JSON.stringify(state.adaptation))) $("outcome").replaceChildren(...outcomeParts(state.adaptation));
  if (state.synthetic) $("caveat").textContent = "This model was trained on synthetic phantoms.";
  if (state.failure) say(state.failure);
}
