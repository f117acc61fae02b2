// The pool picture by picture: correct a mask, add a missed object, or finish the image.
import { act, announce, complain, get, noteClass, on, store, undoButton, verdictButtons } from "./actions.js";

const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const viewer = new Viewer();
const form = byId("search");
let listing = { pictures: [], page: 0, pages: 1, count: 0 };
let index = 0; // of the open picture, on this page
let aim = null; // while a missed object is being pointed at: where
let isChoosing = false; // among the candidates at a point
let latestLoad = 0;

const opened = () => listing.pictures[index];
const cards = () => [...byId("gallery").querySelectorAll("button")];

async function load(page) {
  const values = { search: form.elements.search.value, state: form.elements.state.value, page };
  const turn = ++latestLoad;
  const loaded = await get("pictures", values);
  if (turn !== latestLoad) return;
  listing = loaded;
  address.set({ ...values, page: listing.page });
  drawGallery();
}

function drawGallery() {
  const focused = cards().indexOf(document.activeElement);
  byId("gallery").replaceChildren(...listing.pictures.map((picture, place) =>
    card(picture, () => openPicture(place), picture.finished && html("b", {}, "Finished"))));
  cards()[focused]?.focus();
  byId("count").textContent = `${counted(listing.count, "image")}, page ${listing.page + 1} of ${listing.pages}`;
  announce("view");
}

function openPicture(place, selectedId) {
  latestLoad++; // a search that answered now would put another picture at this place
  [index, aim, isChoosing] = [place, null, false];
  viewer.show(opened(), listing.first + index, listing.count);
  address.set({ picture: opened().name });
  viewer.select(opened().shapes.find((shape) => selectedId != null && shape.id === selectedId));
}

async function refresh(selectedId) {
  listing.pictures[index] = await get("picture", { name: opened().name });
  openPicture(index, selectedId);
}

async function decide(ruling, class_name) {
  const { id } = viewer.selected;
  const { shapes } = viewer.picture;
  const next = isChoosing ? null : shapes.slice(shapes.indexOf(viewer.selected) + 1).find((shape) => shape.kind === "pseudo");
  await store("verdicts", { verdicts: [{ image: opened().name, mask: id, ruling, class_name }] });
  noteClass(class_name);
  await refresh(next?.id ?? id);
}

// Finishing confirms the masks that are shown, and says that there is no other object.
async function toggleFinished() {
  const { name, shapes, finished } = opened();
  const unconfirmed = finished ? [] : shapes.filter((shape) => shape.kind === "pseudo" && shape.id != null);
  const verdicts = unconfirmed.map(({ id, class_name }) => ({ image: name, mask: id, ruling: "right", class_name }));
  await store("verdicts", { verdicts, finished: { [name]: !finished } });
  await refresh();
}

async function offerCandidates(x, y) {
  const shapes = await get("candidates", { name: opened().name, x: Math.floor(x), y: Math.floor(y) });
  if (!shapes.length) throw new Error("The run has no mask there. An editor can draw one.");
  [aim, isChoosing] = [null, true];
  viewer.picture = { ...opened(), shapes };
  viewer.select(shapes[0]);
}

function aimAt(point) {
  aim = point.map((value, axis) => Math.min(Math.max(value, 0), opened().size[axis] - 1));
  viewer.select(null);
  const [[x, y], [width, height]] = [aim, opened().size];
  const crosshair = outline({ kind: "candidate" }, 0, `M0 ${y}H${width}M${x} 0V${height}`);
  crosshair.classList.add("crosshair");
  viewer.canvas.append(crosshair);
  viewer.stage.focus();
}

function drawTools() {
  const { selected } = viewer;
  const isOurs = selected?.id != null;
  const hint = aim ? "Click the missed object. Or move the cross with the arrow keys, finely with Shift, and press Enter."
    : isChoosing ? "Choose the outline that fits, with ↑ and ↓, and then say what it is."
    : isOurs ? "Confirm this mask, give it another class, or reject it."
    : selected ? "This is from your annotation file, where you can change it."
    : "Choose a mask, by a click or with ↑ and ↓. Click a missed object to add it.";
  const confirm = () => act(() => decide("right", selected.class_name));
  viewer.tools.replaceChildren(html("p", { class: "soft" }, hint), html("div", { class: "row" },
    !isChoosing && keyed("c", "Confirm", confirm, { disabled: !isOurs }),
    verdictButtons(decide, { guess: selected?.class_name, disabled: !isOurs }),
    aim || isChoosing
      ? keyed("a", "Cancel", () => openPicture(index), { class: "apart" })
      : keyed("a", "Add…", () => aimAt(opened().size.map((side) => side / 2)), { class: "apart" }),
    keyed("f", opened().finished ? "Reopen" : "Finish image", () => act(toggleFinished), { disabled: isChoosing }),
    undoButton()));
}

viewer.onselect = drawTools;
viewer.onpoint = (x, y, shape) => {
  const [width, height] = opened().size;
  if ((shape && !aim) || x < 0 || y < 0 || x >= width || y >= height) return false;
  act(() => offerCandidates(x, y));
  return true;
};
viewer.onstep = (step) => act(async () => {
  if (listing.pictures[index + step]) index += step;
  else {
    await load(listing.page + step);
    index = step > 0 ? 0 : listing.pictures.length - 1;
  }
  await refresh();
});
viewer.dialog.addEventListener("keydown", (event) => {
  if (event.key === "Escape" && (aim || isChoosing)) openPicture(index);
  else if (aim && event.key === "Enter") act(() => offerCandidates(...aim));
  else if (aim && ARROWS[event.key]) {
    const step = Math.max(1, Math.max(...opened().size) / (event.shiftKey ? 400 : 40));
    aimAt(aim.map((value, axis) => value + step * ARROWS[event.key][axis]));
  } else return;
  event.preventDefault();
}, { capture: true });
viewer.dialog.onclose = () => {
  address.set({ picture: null });
  drawGallery();
  cards()[index]?.focus();
};
form.onsubmit = (event) => event.preventDefault();
form.oninput = () => load(0).catch(complain);
for (const field of form.elements) field.value = address.get(field.name) ?? "";

const redraw = () => viewer.dialog.open ? refresh(viewer.selected?.id) : byId("pictures").hidden || load(listing.page);
on("undone", () => Promise.resolve(redraw()).catch(complain));
on("reclassified", () => Promise.resolve(redraw()).catch(complain));

export default {
  title: "Pictures",
  key: "p",
  async open() {
    await get("figures"); // so that the pictures show what the latest verdicts have taught
    await load(Number(address.get("page")));
    const place = listing.pictures.findIndex((picture) => picture.name === address.get("picture"));
    if (place >= 0) openPicture(place);
  },
  buttons: () => [
    keyed("ArrowLeft", "Previous page", () => act(() => load(listing.page - 1)), { disabled: !listing.page }),
    keyed("ArrowRight", "Next page", () => act(() => load(listing.page + 1)), { disabled: listing.page + 1 >= listing.pages }),
    undoButton(),
  ],
};
