// The review page's frame: its views, and the counts, the quality and the merged file beside them.
import { act, announce, askName, complain, get, on, post, store } from "./actions.js";
import groups from "./groups.js";
import pictures from "./pictures.js";
import questions from "./questions.js";

const VIEWS = { groups, questions, pictures };
let view = groups;
let isAsking = false;
let isStale = false;

// Whoever has tabbed to a button stays on it.
function drawButtons() {
  const focused = byId("bar").querySelector(":focus")?.textContent;
  byId("bar").replaceChildren(...view.buttons());
  [...byId("bar").children].find((button) => button.textContent === focused)?.focus();
}

async function openView(name) {
  view = VIEWS[name];
  address.set({ view: name });
  for (const [id, each] of Object.entries(VIEWS)) {
    byId(id).hidden = each !== view;
    each.tab.ariaCurrent = each === view;
  }
  byId("bar").replaceChildren();
  await view.open();
  drawButtons();
}

const rename = (old) => act(async () => {
  const name = await askName(`Rename ${old}. Another class's name joins the two`, old);
  if (!name || name === old) return;
  await store("rename", { old, new: name });
  drawFigures(await get("figures"));
  announce("reclassified");
});

function drawFigures({ find, classes, wrong, finished, estimated, expected }) {
  const names = classes.map((each) => each.name).filter(Boolean);
  if (JSON.stringify(names) !== JSON.stringify(palette.classes)) {
    palette.classes = names;
    drawButtons();
  }
  byId("classes").tBodies[0].replaceChildren(...classes.map(({ name, confirmed, found }) => {
    const title = name
      ? html("button", { type: "button", "aria-label": `Rename ${name}`, onclick: () => rename(name) }, classSwatch(name), name)
      : UNNAMED;
    return html("tr", {}, html("th", {}, title), html("td", {}, confirmed), html("td", {}, `${estimated ? "≈" : ""}${found.toLocaleString("en")}`));
  }));
  byId("class-hint").textContent = names.length ? "Click a class to rename it, or to join it to another." : "";
  const confirmed = classes.reduce((sum, each) => sum + each.confirmed, 0);
  byId("tally").textContent = `${confirmed} confirmed, ${wrong} wrong, ${counted(finished, "image")} finished`;
  const meters = [["Precision", expected.precision], ["Recall", expected.recall]]
    .filter(([, value]) => value != null)
    .map(([title, value]) => html("label", {}, title, html("meter", { max: 100, value }), html("b", {}, `${Math.round(value)}%`)));
  const basis = !meters.length ? "Give a few verdicts, and it shows here."
    : expected.tested ? "Tested on the annotated and finished images."
    : `The model's own estimate.${find === "objects" ? "" : " Finish three images under Pictures to test it, and to learn the recall."}`;
  byId("quality").replaceChildren(...meters, html("p", { class: "soft" }, basis));
  byId("find").value = find;
}

// Asking for the figures makes the server learn. That is slower than a person may answer.
async function updateFigures() {
  isStale = true;
  if (isAsking) return;
  byId("side").ariaBusy = isAsking = true;
  try {
    while (isStale) {
      isStale = false;
      const figures = await get("figures");
      if (!isStale) drawFigures(figures);
    }
  } catch (error) {
    complain(error);
  }
  byId("side").ariaBusy = isAsking = false;
}

byId("find").onchange = ({ target }) =>
  post("find", { find: target.value }).then(updateFigures).then(() => announce("reclassified"), complain);

byId("write").onclick = async ({ target }) => {
  const [note, before] = [byId("written"), byId("written").textContent];
  target.disabled = true;
  note.textContent = "Writing…";
  try {
    const { pseudo, images, file, failed } = await post("merge");
    note.textContent = `Wrote ${counted(pseudo, "new mask")} for ${counted(images, "image")} to ${file}.` +
      (failed ? ` Left out: ${counted(failed, "image")}.` : "");
  } catch (error) {
    note.textContent = before;
    complain(error);
  }
  target.disabled = false;
};

async function start() {
  for (const [name, each] of Object.entries(VIEWS)) {
    byId("tabs").append((each.tab = keyed(each.key, each.title, () => act(() => openView(name)))));
  }
  const { run, out, labeled, failed, failures, classes } = await get("overview");
  palette.classes = classes;
  document.title = `sos-ray review: ${run}`;
  byId("title").replaceChildren(run, html("span", { class: "soft" }, ` · ${counted(labeled, "image")}`));
  byId("written").textContent = `To ${out}`;
  byId("failures").hidden = !failed;
  byId("failures").querySelector("summary").textContent = `Left out: ${counted(failed, "image")}`;
  byId("failures").querySelector("table").append(...failures.map(([name, cause]) => html("tr", {}, html("th", {}, name), html("td", {}, cause))));
  await openView(Object.hasOwn(VIEWS, address.get("view")) ? address.get("view") : "groups");
  updateFigures();
}

on("stored", updateFigures);
on("view", drawButtons);
window.addEventListener("focus", updateFigures); // another tab may have given verdicts
act(start);
