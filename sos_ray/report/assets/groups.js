// Groups of look-alike masks. A verdict covers just the masks that are shown.
import { act, announce, get, noteClass, store, undoButton, verdictButtons } from "./actions.js";

let groups = null;
let current = null;
let round = 0;

async function load() {
  groups = (await get("groups", { round })).map((group) => ({ ...group, strays: new Set() }));
  groups.forEach((group) => (group.node = draw(group)));
  list(groups[0]);
}

function draw(group) {
  const members = group.members.map((member) =>
    html("button", {
      type: "button",
      "aria-pressed": "false",
      "aria-label": `Drop the mask in ${member.name}`,
      onclick({ currentTarget }) {
        group.strays.delete(member) || group.strays.add(member);
        currentTarget.ariaPressed = group.strays.has(member);
      },
    }, drawing(member)));
  const title = html("h2", {}, `About ${Math.max(1, Math.round(100 * group.share))}% of the likely objects look like these`);
  const node = html("div", { class: "group panel", role: "group", tabindex: "-1" }, title, html("div", { class: "members" }, members));
  node.addEventListener("focusin", () => choose(group));
  return node;
}

function choose(group) {
  current = group;
  groups.forEach((each) => (each.node.ariaCurrent = each === group));
}

function list(chosen) {
  const none = html("p", {}, "No group is left. Ask for other groups, or go on to the questions.");
  byId("group-list").replaceChildren(...(groups.length ? groups.map((group) => group.node) : [none]));
  move(chosen);
  announce("view");
}

function move(group) {
  choose(group);
  group?.node.focus({ preventScroll: true });
  group?.node.scrollIntoView({ block: "nearest" });
}

async function decide(ruling, class_name) {
  const [group, index] = [current, groups.indexOf(current)];
  const verdicts = group.members.flatMap((member) => {
    const mask = { image: member.name, mask: member.shapes[0].id, class_name };
    // What is dropped from a named group is not of that class. Of any other, nothing is known.
    return !group.strays.has(member) ? { ...mask, ruling } : class_name ? { ...mask, ruling: "stray" } : [];
  });
  await store("verdicts", { verdicts }, () => {
    groups.splice(index, 0, group);
    list(group);
  });
  noteClass(class_name);
  groups.splice(index, 1);
  list(groups[index] ?? groups.at(-1));
}

document.addEventListener("keydown", (event) => {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (!step || !current?.node.checkVisibility() || event.target.closest("dialog, select")) return;
  event.preventDefault();
  move(groups[groups.indexOf(current) + step] ?? current);
});

export default {
  title: "Groups",
  key: "g",
  open: () => groups ?? load(),
  buttons: () => [
    ...verdictButtons(decide, { disabled: !current }),
    keyed("s", "Skip", () => move(groups[(groups.indexOf(current) + 1) % groups.length]), { disabled: !current }),
    keyed("m", "Other groups", () => act(() => load(round++)), { class: "apart" }),
    undoButton(),
  ],
};
