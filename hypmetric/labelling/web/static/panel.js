// The panel that shows the selected photo and the classes on offer.

let shownSlot = null, shownOffers = "";

const canLabel = (photo) => !photo.error && Boolean(photo.path); // A manifest can only name files that exist.
const digitsAreKeys = () => store.classes.size > 0 && ![...store.classes].some((name) => /^\d/.test(name));
const current = () => (selected.size ? cursor.photo : null);

// The classes on the keys 1 to 3, each with a remark. An audit hides which of them the classifier prefers.
function offers(photo) {
  if (isHidden(photo)) return ranking(photo).map(([name]) => [name, ""]).sort();
  const label = store.labels.get(photo.key), rival = isChecked(photo) && isMistaken(photo) ? [photo.mistaken] : [];
  const guesses = [...rival, ...guessesOf(photo)].map(([name, probability]) => [name, probability && !label ? percent(probability) : ""]);
  return [...new Map([...(label ? [[label]] : []), ...guesses, ...(label ? [[label, "✓"]] : [])])].slice(0, 3);
}

function drawConfirm() {
  const typed = typedLabel(), several = selected.size > 1 ? ` ${selected.size}` : "";
  const canConfirm = [...selected].some(({ photo }) => labelOf(photo) !== undefined);
  const asTyped = `Label${several} as ${!typed || store.classes.has(typed) ? "" : "the new class "}${nameOf(typed)}`;
  byId("confirm").textContent = typed !== undefined ? asTyped : !canConfirm ? "Label" : several ? `Confirm${several} labels` : "Confirm the label";
  byId("confirm").disabled = typed === undefined && !canConfirm;
}

function drawPanel() {
  const photo = current(), slot = photo && cursor, offered = photo ? offers(photo) : [];
  byId("decide").hidden = photo ? !canLabel(photo) : !slots.length && !view?.queue; // Typing goes on between photos.
  byId("remove").disabled = ![...selected].some(({ photo }) => isChecked(photo) || photo.listed);
  drawConfirm();
  document.body.classList.toggle("typed-digits", !digitsAreKeys());
  if (JSON.stringify(offered) !== shownOffers) {
    if (slot === shownSlot) offersPausedUntil = performance.now() + PAUSE; // They change under the person's finger.
    shownOffers = JSON.stringify(offered);
    byId("offers").replaceChildren(...offered.map(([name, remark], place) => element(
      "button", { type: "button", className: "offer", onclick: () => decide(() => name, whyNotNow(true)) },
      element("kbd", {}, place + 1), element("span", {}, name), element("b", {}, remark))));
  }
  if (slot !== shownSlot) drawPhoto(photo);
  shownSlot = slot;
  if (photo) byId("selection").querySelector(".name").textContent = selected.size > 1 ? `${selected.size} selected` : photo.name;
}

async function drawPhoto(photo) {
  byId("nearest").replaceChildren();
  if (!photo) return byId("selection").replaceChildren();
  const gone = !photo.path && "Its file has moved. To relabel it, give the file to --add under the right class.";
  const facts = [photo.error, gone, !isHidden(photo) && photo.group && `Sure of: ${photo.group}`].filter(Boolean);
  const enlarge = element("div", { className: "enlarge", title: "Show at full size", onclick: zoom }, picture(photo));
  byId("selection").replaceChildren(enlarge, element("p", { className: "name" }), ...facts.map(caption));
  if (photo.error || isHidden(photo)) return;
  const { nearest } = await store.neighbours(photo).catch(() => ({ nearest: [] })); // The status line tells of a failure.
  const figures = withKeys(nearest).filter((example) => labelOf(example) && example.key !== photo.key).map((example) =>
    element("figure", { title: example.name }, picture(example), element("figcaption", {}, labelOf(example))));
  if (figures.length && current()?.key === photo.key) {
    byId("nearest").replaceChildren(element("h2", {}, "Nearest examples"), element("div", { className: "row" }, ...figures));
  }
}

// Shows the original to fit the window. A click on it shows every pixel.
function zoom() {
  const photo = current(), dialog = byId("zoom");
  if (!photo || !canLabel(photo)) return;
  // An element that is used again would show the previous photo until this one has loaded.
  const image = element("img", { src: store.original(photo), alt: photo.name });
  image.onerror = () => Object.assign(image, { onerror: null, src: store.thumbnail(photo) });
  dialog.querySelector("img")?.remove();
  dialog.prepend(image);
  dialog.querySelector("p").textContent = `${photo.name}. Click it for its own size, and press Space or Esc to close.`;
  dialog.showModal();
}

byId("zoom").onclick = ({ target }) => (target.tagName === "IMG" ? target.classList.toggle("actual") : byId("zoom").close());
