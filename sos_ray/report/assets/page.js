const form = document.getElementById("controls");
const gallery = document.getElementById("gallery");
const cards = [...gallery.children].map((figure) => ({
  figure,
  text: `${figure.dataset.name} ${figure.dataset.categories}`.toLowerCase(),
  masks: [...figure.querySelectorAll("g.pseudo path")],
}));
const keys = {
  name: () => 0,
  most: (masks) => -masks.length,
  fewest: (masks) => masks.length,
  lowest: (masks) => Math.min(2, ...masks.map((mask) => mask.dataset.score)),
  largest: (masks) => -Math.max(0, ...masks.map((mask) => mask.dataset.area)),
};

function update() {
  const values = new FormData(form);
  const [text, floor, level] = ["text", "floor", "level"].map((name) => values.get(name));
  document.body.className = values.getAll("layer").join(" ");
  for (const card of cards) {
    const shown = card.masks.filter((mask) => {
      const wanted = Number(mask.dataset.score) >= Number(floor) && [mask.dataset.level, ""].includes(level);
      return !mask.toggleAttribute("hidden", !wanted);
    });
    card.key = keys[values.get("sort")](shown);
    card.figure.querySelector(".count").textContent = shown.length;
    card.figure.hidden = !card.text.includes(text.toLowerCase());
  }
  gallery.append(...[...cards].sort((a, b) => a.key - b.key).map((card) => card.figure));
  document.getElementById("shown").textContent = cards.filter((card) => !card.figure.hidden).length;
}

function zoom(event) {
  const figure = event.target.closest("figure");
  if (figure && (event.type === "click" || event.key === "Enter")) {
    figure.classList.toggle("large");
    figure.scrollIntoView({ block: "center" });
  }
}

form.addEventListener("input", update);
form.addEventListener("submit", (event) => event.preventDefault());
gallery.addEventListener("click", zoom);
gallery.addEventListener("keydown", zoom);
