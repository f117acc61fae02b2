// Pictures with their masks, for the report and the review page. Text is only ever set as text.
//
// A picture: name, size, shapes, and optionally picture, thumbnail, prior, prompts, view, problem.
// A shape: kind, class_name, path, box, area, and optionally id, score and level.

const KINDS = {
  pseudo: { title: "Model-labelled" },
  confirmed: { title: "Confirmed" },
  original: { title: "Annotated", colour: "#fff" },
  hit: { title: "Hit", colour: "#35e07a" },
  mistake: { title: "Not in the truth", colour: "#ff4fa3" },
  miss: { title: "Missed", colour: "#ffd21f" },
  rejected: { title: "Rejected", colour: "#ff5147" },
  candidate: { title: "Candidate", colour: "#00e5ff" },
};
const UNNAMED = "No name";
const MOST_ZOOM = 16;
const palette = { classes: [] };

function filled(node, attributes, children) {
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) node[key] = value;
    else if (value != null && value !== false) node.setAttribute(key, value);
  }
  node.append(...children.flat().filter((child) => child != null && child !== false));
  return node;
}
const html = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const byId = (id) => document.getElementById(id);
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

// A button that a key presses too.
function keyed(key, label, onclick, attributes = {}) {
  const shown = { ArrowLeft: "←", ArrowRight: "→", Escape: "Esc" }[key] ?? key;
  const hint = key && html("kbd", { "aria-hidden": "true" }, shown);
  return html("button", { type: "button", "aria-keyshortcuts": key, onclick, ...attributes }, hint, label);
}

document.addEventListener("keydown", (event) => {
  const isTyping = event.target.matches("input:not([type=checkbox]), select");
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey || event.defaultPrevented) return;
  const scope = [...document.querySelectorAll("dialog[open]")].at(-1) ?? document;
  const button = [...scope.querySelectorAll("[aria-keyshortcuts]")].find(
    (each) => each.ariaKeyShortcuts.toLowerCase() === event.key.toLowerCase() && each.checkVisibility(),
  );
  if (!button) return;
  event.preventDefault();
  if (!event.repeat) button.click();
});

// A class has one colour everywhere. Where there are no classes, each mask has its own.
function colourOf(shape, index = 0) {
  if (KINDS[shape.kind].colour) return KINDS[shape.kind].colour;
  const known = palette.classes.indexOf(shape.class_name);
  if (known < 0 && palette.classes.length) return "#c3cbd6";
  return `hsl(${(195 + 137.5 * (known < 0 ? index : known)) % 360} 95% 58%)`;
}

const outline = (shape, index, path = shape.path) =>
  svg("g", { class: shape.kind, color: colourOf(shape, index) },
    svg("path", { class: "halo", d: path }), svg("path", { class: "line", d: path }));

const swatch = (shape, index) =>
  svg("svg", { class: "swatch", viewBox: "0 0 18 14", "aria-hidden": "true" }, outline(shape, index, "M2 2H16V12H2Z"));

const classSwatch = (class_name) => swatch({ kind: "pseudo", class_name });

function legend(shapes) {
  const kinds = Object.keys(KINDS).filter((kind) => shapes.some((shape) => shape.kind === kind));
  const coloured = shapes.filter((shape) => !KINDS[shape.kind].colour);
  const classes = palette.classes.filter((name) => coloured.some((shape) => shape.class_name === name));
  return html("div", { class: "legend row" },
    kinds.map((kind) => html("span", {}, swatch({ kind, class_name: classes[0] }), KINDS[kind].title)),
    classes.map((name) => html("span", {}, classSwatch(name), name)));
}

// The smallest mask lies on top, so that each can be clicked.
function drawing(picture, { small = false, selected = null, onselect = null } = {}) {
  const [x, y, width, height] = picture.view ?? [0, 0, ...picture.size];
  const layer = (name, href) => href && svg("image", { class: name, href, x, y, width, height, preserveAspectRatio: "none" });
  const order = [...picture.shapes.entries()].sort(([, a], [, b]) => b.area - a.area);
  const outlines = order.map(([index, shape]) => {
    const node = outline(shape, index);
    node.classList.toggle("selected", shape === selected);
    if (onselect) node.onclick = (event) => onselect(shape, event);
    return node;
  });
  const points = picture.prompts?.map(([x, y]) => `M${x} ${y}h0`).join("");
  return svg("svg", { class: "picture", viewBox: `${x} ${y} ${width} ${height}`, role: "img", "aria-label": picture.name },
    layer("photo", (small && picture.thumbnail) || picture.picture), layer("prior", picture.prior),
    outlines, points && svg("path", { class: "prompts", d: points }));
}

// For the gallery: a picture, with how many masks it has of each class and kind.
function card(picture, onclick, ...notes) {
  const alike = Map.groupBy(picture.shapes, (shape) =>
    KINDS[shape.kind].colour || !shape.class_name ? KINDS[shape.kind].title.toLowerCase() : shape.class_name);
  return html("figure", {},
    html("button", { type: "button", "aria-label": `Open ${picture.name}`, onclick }, drawing(picture, { small: true })),
    html("figcaption", {},
      html("span", { class: "name" }, picture.name),
      [...alike].map(([title, own]) => html("span", {}, swatch(own[0]), `${own.length} ${title}`)),
      !alike.size && html("span", {}, "No mask"), notes,
      picture.problem && html("span", { class: "problem" }, `No picture: ${picture.problem}`)));
}

// One picture at the window's size, with a list of its masks.
class Viewer {
  picture = null;
  selected = null;
  zoom = 1;
  onstep = () => {};
  onselect = () => {};
  onpoint = () => false; // a click on the picture; true where it has dealt with it

  constructor() {
    this.title = html("h2");
    this.previous = keyed("ArrowLeft", "Previous", () => this.onstep(-1));
    this.next = keyed("ArrowRight", "Next", () => this.onstep(1));
    this.stage = html("div", { class: "stage", tabindex: "-1", autofocus: "" });
    this.side = html("aside");
    this.tools = html("div", { class: "tools" });
    const zoom = (key, label, factor) =>
      keyed(key, key === "+" ? "+" : "−", () => this.zoomBy(factor), { "aria-label": label, class: "zoom" });
    const header = html("header", { class: "row" }, this.title, zoom("-", "Zoom out", 0.5), zoom("+", "Zoom in", 2),
      this.previous, this.next, keyed("Escape", "Close", () => this.dialog.close()));
    header.querySelectorAll(".zoom kbd").forEach((hint) => hint.remove());
    this.dialog = html("dialog", { id: "viewer", "aria-label": "Picture" }, header, this.stage, this.side, this.tools);
    this.dialog.addEventListener("keydown", (event) => {
      const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
      if (!step || event.defaultPrevented) return;
      event.preventDefault();
      const { shapes } = this.picture;
      const index = this.selected ? shapes.indexOf(this.selected) + step : Math.min(step, 0);
      this.select(shapes.at(index % shapes.length));
    });
    document.body.append(this.dialog);
  }

  show(picture, position, total) {
    if (picture.name !== this.picture?.name) this.zoom = 1;
    this.picture = picture;
    this.selected = null;
    this.title.replaceChildren(picture.name, html("span", { class: "soft" }, ` (${position + 1} of ${total})`));
    this.previous.disabled = position === 0;
    this.next.disabled = position + 1 === total;
    if (!this.dialog.open) this.dialog.showModal();
    this.draw();
    this.stage.focus();
  }

  select(shape) {
    this.selected = shape ?? null;
    this.draw();
    this.side.querySelector("[aria-current=true]")?.focus();
    this.stage.querySelector(".selected")?.scrollIntoView({ block: "nearest", inline: "nearest" });
    this.onselect();
  }

  zoomBy(factor) {
    const { stage } = this;
    const growth = Math.min(MOST_ZOOM, Math.max(1, this.zoom * factor)) / this.zoom;
    const left = (stage.scrollLeft + stage.clientWidth / 2) * growth - stage.clientWidth / 2;
    const top = (stage.scrollTop + stage.clientHeight / 2) * growth - stage.clientHeight / 2;
    this.zoom *= growth;
    this.canvas.style.width = this.canvas.style.height = `${100 * this.zoom}%`;
    stage.scrollTo(left, top);
    stage.querySelector(".selected")?.scrollIntoView({ block: "center", inline: "center" });
  }

  draw() {
    const { picture, selected, stage } = this;
    this.canvas = drawing(picture, { selected, onselect: (shape, event) => (event.shape = shape) });
    this.canvas.style.width = this.canvas.style.height = `${100 * this.zoom}%`;
    this.canvas.onclick = (event) => {
      const { x, y } = new DOMPoint(event.clientX, event.clientY).matrixTransform(this.canvas.getScreenCTM().inverse());
      if (!this.onpoint(x, y, event.shape)) this.select(event.shape);
    };
    const { scrollLeft, scrollTop } = stage;
    stage.replaceChildren(this.canvas);
    stage.scrollTo(scrollLeft, scrollTop);
    const rows = picture.shapes.map((shape, index) => {
      const state = shape.kind === "pseudo" || shape.kind === "candidate" ? [] : [KINDS[shape.kind].title];
      const score = shape.score == null || ["confirmed", "rejected"].includes(shape.kind) ? [] : [shape.score.toFixed(2)];
      return html("button", { type: "button", "aria-current": `${shape === selected}`, onclick: () => this.select(shape) },
        swatch(shape, index), shape.class_name ?? UNNAMED, html("span", { class: "soft" }, [...state, ...score].join(", ")));
    });
    const problem = picture.problem ? [html("p", { class: "problem" }, `No picture: ${picture.problem}`)] : [];
    this.side.replaceChildren(...problem, legend(picture.shapes),
      html("div", { class: "masks" }, rows.length ? rows : html("p", { class: "soft" }, "No mask")));
  }
}

// The page's state lives in its address, so that a reload and a bookmark keep it.
const address = {
  get: (key) => new URLSearchParams(location.hash.slice(1)).get(key),
  set(values) {
    const state = new URLSearchParams(location.hash.slice(1));
    for (const [key, value] of Object.entries(values)) value == null ? state.delete(key) : state.set(key, value);
    history.replaceState(null, "", `#${state}`);
  },
};
