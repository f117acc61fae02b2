// What every view of the review page shares: the server, undo, and the buttons that give a verdict.

const AWAY = "The server does not answer, so this was not saved. All earlier verdicts are safe. " +
  "Start `sos-ray review` again, and open the address that it prints.";
const events = new EventTarget();
// This tab's own actions. Undo must not take back what was done in another.
const done = JSON.parse(sessionStorage.getItem(location.pathname) ?? "[]");
const restorers = new Map();
let isBusy = false;

export const on = (name, listener) => events.addEventListener(name, listener);
export const announce = (name) => events.dispatchEvent(new Event(name));

async function call(path, options) {
  const response = await fetch(`api/${path}`, options).catch(() => {
    throw new Error(AWAY);
  });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}
export const get = (what, values = {}) => call(`${what}?${new URLSearchParams(values)}`);
export const post = (what, body = {}) => call(what, { method: "POST", body: JSON.stringify(body) });

export function complain(error) {
  const alert = byId("alert");
  // Outside an open dialog, nothing can be clicked or read aloud.
  (document.querySelector("dialog[open]") ?? document.body).append(alert);
  alert.replaceChildren(error.message, html("button", { type: "button", onclick: () => alert.hidePopover() }, "Dismiss"));
  alert.togglePopover(true);
}

// One at a time, so that a second key cannot answer a question that nobody has seen.
export async function act(work) {
  if (isBusy) return;
  document.body.ariaBusy = isBusy = true;
  byId("alert").togglePopover(false);
  try {
    await work();
  } catch (error) {
    complain(error);
  } finally {
    document.body.ariaBusy = isBusy = false;
  }
}

// `restore` puts the view back as it was, should this be undone.
export async function store(what, body, restore = () => {}) {
  const { action } = await post(what, body);
  done.push(action);
  restorers.set(action, restore);
  changed();
}

function changed() {
  sessionStorage.setItem(location.pathname, JSON.stringify(done));
  document.querySelectorAll(".undo").forEach((button) => (button.disabled = !done.length));
  announce("stored");
}

export function undoButton() {
  const undo = () => act(async () => {
    await post("undo", { action: done.at(-1) });
    const restore = restorers.get(done.pop());
    changed();
    await restore?.();
    announce("undone");
  });
  return keyed("z", "Undo", undo, { class: "undo", disabled: !done.length });
}

// Resolves to the name, or to null where the person thinks better of it.
export function askName(label, value = "") {
  const input = html("input", { value, list: "known", required: "", pattern: ".*\\S.*", maxlength: 100, autocomplete: "off" });
  const dialog = html("dialog", { id: "naming" },
    html("form", { method: "dialog" }, html("label", {}, label, input),
      html("datalist", { id: "known" }, palette.classes.map((name) => new Option(name))),
      html("div", { class: "row" }, html("button", { class: "main", value: "save" }, "Save"),
        html("button", { type: "button", onclick: () => dialog.close() }, "Cancel"))));
  document.body.append(dialog);
  dialog.showModal();
  input.select();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue ? input.value.trim() : null);
    };
  });
}

// `decide` gets a ruling and a class. The digits go to the first nine classes.
export function verdictButtons(decide, { guess = null, disabled = false } = {}) {
  const give = (ruling, name) => () => act(() => decide(ruling, name));
  const named = () => act(async () => {
    const name = await askName("The class's name");
    if (name) await decide("right", name);
  });
  return [
    ...palette.classes.map((name, index) =>
      keyed(index < 9 ? `${index + 1}` : null, [classSwatch(name), name], give("right", name), { disabled, class: name === guess && "guess" })),
    keyed("n", "New class…", named, { disabled, class: !palette.classes.length && "main" }),
    keyed("o", "Object, no name", give("right", null), { disabled }),
    keyed("x", "Wrong", give("wrong", null), { disabled, class: "wrong" }),
  ];
}

// A new class gets its key at once, before the server has learned it.
export function noteClass(name) {
  const isKnown = palette.classes.some((each) => each.toLowerCase() === name?.toLowerCase());
  if (name && !isKnown) palette.classes.push(name);
}
