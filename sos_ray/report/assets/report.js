// The report's gallery: its filters, its order, and the way into the viewer.

const pictures = JSON.parse(byId("pictures").textContent);
const everyShape = pictures.flatMap((picture) => picture.shapes);
const form = byId("controls");
const fields = form.elements;
const viewer = new Viewer();
const isNew = (shape) => shape.kind !== "original" && shape.kind !== "miss";
const isError = (shape) => shape.kind === "mistake" || shape.kind === "miss";
const least = (values) => values.reduce((a, b) => Math.min(a, b), Infinity);
const ORDERS = {
  name: () => 0,
  most: (masks) => -masks.length,
  fewest: (masks) => masks.length,
  lowest: (masks) => Math.min(2, least(masks.map((mask) => mask.score))),
  largest: (masks, { size }) => Math.min(0, least(masks.map((mask) => -mask.area / size[0] / size[1]))),
  errors: (_, { shapes }) => -shapes.filter(isError).length,
};
let shown = [];

function filtered() {
  const text = fields.text.value.trim().toLowerCase();
  const [floor, ceiling] = [Number(fields.floor.value || 0), Number(fields.ceiling.value || 1)];
  const isNarrowed = floor > 0 || ceiling < 1;
  const fits = (mask) =>
    (!isNarrowed || (mask.score >= floor && mask.score <= ceiling)) && ["", `${mask.level}`].includes(fields.level.value);
  const layerOf = (shape) => (isNew(shape) ? fields.pseudo : shape.kind === "miss" ? fields.misses : fields.originals);
  return pictures.flatMap((picture) => {
    const masks = picture.shapes.filter((shape) => isNew(shape) && fits(shape));
    const words = [picture.name, ...picture.shapes.map((shape) => shape.class_name ?? "")];
    if (!words.some((word) => word.toLowerCase().includes(text)) || (isNarrowed && !masks.length)) return [];
    return {
      ...picture,
      masks,
      rank: ORDERS[fields.sort.value](masks, picture),
      shapes: picture.shapes.filter((shape) => layerOf(shape).checked && (!isNew(shape) || fits(shape))),
      prior: fields.prior.checked ? picture.prior : null,
      prompts: fields.prompts.checked ? picture.prompts : null,
    };
  }).sort((a, b) => a.rank - b.rank);
}

function scoreRange({ masks }) {
  const scores = masks.map((mask) => mask.score).sort((a, b) => a - b);
  const ends = new Set([scores[0], scores.at(-1)].map((score) => score?.toFixed(2)));
  return scores.length > 0 && html("span", { class: "scores" }, `score ${[...ends].join(" to ")}`);
}

function openPicture(index) {
  viewer.show(shown[index], index, shown.length);
  viewer.onstep = (step) => openPicture(index + step);
  address.set({ picture: shown[index].name });
}

function update() {
  shown = filtered();
  byId("gallery").replaceChildren(...shown.map((picture, index) => card(picture, () => openPicture(index), scoreRange(picture))));
  byId("legend").replaceChildren(legend(shown.flatMap((picture) => picture.shapes)));
  byId("shown").textContent = shown.length;
}

palette.classes = [...new Set(everyShape.filter(isNew).map((shape) => shape.class_name))].filter(Boolean).sort();
const levels = [...new Set(everyShape.filter(isNew).map((shape) => shape.level))].sort((a, b) => a - b);
fields.level.append(...levels.map((level) => new Option(level ? `parts, level ${level}` : "wholes", level)));
fields.level.parentNode.hidden = levels.length < 2;
fields.prior.parentNode.hidden = !pictures.some((picture) => picture.prior);
fields.prompts.parentNode.hidden = !pictures.some((picture) => picture.prompts?.length);
for (const field of fields) {
  const saved = address.get(field.name);
  if (saved === null) continue;
  if (field.type === "checkbox") field.checked = saved === "true";
  else if (!field.options || [...field.options].some((option) => option.value === saved)) field.value = saved;
}
form.onsubmit = (event) => event.preventDefault();
form.oninput = ({ target }) => {
  address.set({ [target.name]: target.type === "checkbox" ? target.checked : target.value });
  update();
};
viewer.dialog.onclose = () => address.set({ picture: null });
update();
const opened = shown.findIndex((picture) => picture.name === address.get("picture"));
if (opened >= 0) openPicture(opened);
