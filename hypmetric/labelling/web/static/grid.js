// Drawing the open view's cards, the navigation and the header, and keeping track of which cards are selected.

const DRAWN_AT_ONCE = 200; // Cards are drawn as they are scrolled to.

let view = null, opening = 0;
let slots = []; // One for each card: its photo, its section, its element once drawn, and whether it has been `seen`.
let drawn = 0, selected = new Set(), cursor = null, anchor = null; // The last three hold slots.
let fetching = false; // Whether a view is being fetched.

const slotOf = new WeakMap();
const onScreen = new IntersectionObserver((entries) => {
  for (const entry of entries) if (entry.isIntersecting) slotOf.get(entry.target).seen = true;
}, { threshold: 0.5 });

function picture(photo) {
  const absent = () => element("div", { className: "absent" }, photo.error ? "unreadable" : "file not found");
  if (!store.thumbnail(photo)) return absent();
  const image = element("img", { loading: "lazy", src: store.thumbnail(photo), alt: photo.name, draggable: false });
  image.onerror = () => image.replaceWith(absent());
  return image;
}

// Opens a view, with the photos of `keys` selected as far as it has them. Its sections may be `ready`.
async function open(next, keys = [], ready = undefined) {
  const mine = ++opening, [version, revision] = [store.version, store.revision];
  fetching = true;
  const sections = ready ?? (await Promise.resolve(next.sections()).catch((error) => tell(error.message)));
  if (mine !== opening) return; // Another view has been asked for meanwhile.
  fetching = false;
  if (!sections) return;
  view = next;
  slots = sections.flatMap((section) => section.photos.map((photo) => ({ photo, section })));
  drawn = 0;
  onScreen.disconnect();
  byId("cards").replaceChildren(...sections.flatMap(drawSection), sections.length ? "" : caption("Nothing here."));
  byId("cards").scrollTop = 0;
  drawSummary();
  drawUpTo(DRAWN_AT_ONCE);
  selectPhotos(typeof keys === "function" ? keys() : keys);
  if (version !== store.version || revision !== store.revision) follow("photos"); // They changed during the fetching.
}

const selectedKeys = () => [...selected].map(({ photo }) => photo.key);

// Opens a view in the place of one that is out of date. The selection stays, as it is once the view has arrived.
const openAgain = (next) => open(next, selectedKeys);

function drawSection(section) {
  const buttons = section.buttons ?? [];
  if (section.photos.length > 1) buttons.unshift(button("Select all", () => selectSection(section)));
  section.grid = element("div", { className: "grid" });
  const heading = element("div", { className: "heading" }, element("h2", {}, section.title), ...buttons);
  return [heading, ...[section.note ?? []].flat().map(caption), section.content ?? "", section.grid];
}

function drawUpTo(count) {
  for (; drawn < Math.min(count, slots.length); drawn++) {
    const slot = slots[drawn], { photo } = slot;
    slot.card = element("figure", { className: "card", title: photo.path ?? photo.name }, picture(photo), element("figcaption"));
    slot.card.onclick = (event) => (event.ctrlKey || event.metaKey ? toggle(slot) : select(slot, event.shiftKey));
    slot.card.ondblclick = zoom;
    slot.card.firstChild.onload = () => {
      slot.loaded = true;
      if (slot === cursor) pause();
    };
    slot.section.grid.append(slot.card);
    slotOf.set(slot.card, slot);
    onScreen.observe(slot.card);
    paint(slot);
  }
}

// Touches the card only if it has changed, so that a decision among thousands of cards costs no more than among ten.
function paint(slot) {
  const { photo, card } = slot;
  const checked = isChecked(photo), guess = checked ? undefined : guessesOf(photo)[0];
  const label = photo.error ? photo.name : checked ? nameOf(labelOf(photo)) : guess ? `${guess[0]}?` : "";
  const mark = slot.section.remark?.(photo) ?? (checked ? "✓" : guess?.[1] ? percent(guess[1]) : "");
  const classes = ["card", checked ? "checked" : guess && photo.review && "needs-review", selected.has(slot) && "selected"];
  classes.push(saving.has(photo.key) && "saving", store.isNotInFiles?.(photo.key) && "not-in-files");
  const look = JSON.stringify([label, mark, classes]);
  if (!card || look === slot.look) return;
  slot.look = look;
  card.className = classes.filter(Boolean).join(" ");
  card.lastChild.replaceChildren(element("span", {}, label), element("b", {}, mark));
}

function drawSummary() {
  const entries = [
    ...VIEWS.map((one) => [one, one.count?.() ?? ""]).filter(([one, count]) => count || one.always || one === view),
    null,
    ...[...byLabel()].map(([name, photos]) => [classView(name), photos.length]),
  ];
  const isOpen = (one) => one.name === view?.name && one.isClass === view.isClass;
  const nav = document.querySelector("nav"), look = JSON.stringify(entries.map((entry) => entry && [entry[0].name, isOpen(entry[0])]));
  if (look !== nav.dataset.look) { // Buttons that are replaced under the pointer would miss their click.
    nav.dataset.look = look;
    nav.replaceChildren(...entries.map((entry) => entry
      ? element("button", { className: isOpen(entry[0]) ? "current" : "", onclick: () => open(entry[0]) }, element("span", {}, entry[0].name), element("b"))
      : element("hr")));
    byId("classes").replaceChildren(...[...store.classes].map((value) => element("option", { value })));
  }
  entries.forEach((entry, place) => entry && (nav.children[place].lastChild.textContent = entry[1].toLocaleString("en")));
  const folder = photosWhere(inFolder);
  byId("progress").textContent = `${folder.filter(isChecked).length.toLocaleString("en")} of ${counted(folder.length)} checked`;
  Object.assign(byId("undo"), { disabled: !store.last, title: store.last });
  Object.assign(byId("redo"), { disabled: !store.undone, title: store.undone });
}

// Following the store

// A card that is selected stays, also if another tab has decided on it, since a name may be on its way.
function dropFinished() {
  const isFinished = (slot) => isChecked(slot.photo) && !selected.has(slot), finished = slots.filter(isFinished);
  for (const slot of finished) slot.card?.remove();
  drawn -= finished.filter((slot) => slot.card).length;
  slots = slots.filter((slot) => !isFinished(slot));
}

function takeNewerGuess(slot) {
  const newer = store.photos.get(slot.photo.key) ?? slot.photo;
  if (!isChecked(newer) && guessOf(newer) !== guessOf(slot.photo)) slot.changedAt = performance.now();
  slot.photo = newer;
}

function follow(change) {
  byId("saved").textContent = store.saving;
  if (change === "status") return;
  if (view?.queue) dropFinished();
  // A newer guess replaces the old one, unless the person may be about to confirm that.
  for (const slot of slots) if (!selected.has(slot) || !guessOf(slot.photo)) takeNewerGuess(slot);
  for (let place = 0; place < drawn; place++) paint(slots[place]);
  drawSummary();
  drawPanel();
  if (fetching) return;
  if (view?.isClass && !store.classes.has(view.name)) openAgain(presentName(view.name) ? classView(presentName(view.name), selectedKeys()) : NEXT);
  else if (view ? view.queue && !slots.length && !deciding : change === "photos") open(view ?? NEXT);
}

const followers = [follow]; // Each is told of every change in the store.

// Selecting

function setSelection(some) {
  const before = selected;
  selected = new Set(some);
  for (const slot of before) if (!selected.has(slot)) takeNewerGuess(slot);
  for (const slot of [...before, ...selected]) paint(slot);
  keepTextWithItsPhoto();
  drawPanel();
}

// A selection that the page makes `byItself` is not one that the person has looked at yet.
function select(slot, extend, byItself, others = []) {
  cursor = slot ?? null;
  if (byItself) pause();
  if (!slot) return setSelection([]);
  if (!extend || !slots.includes(anchor)) anchor = slot;
  const [from, to] = [slots.indexOf(anchor), slots.indexOf(slot)].sort((a, b) => a - b);
  drawUpTo(to + DRAWN_AT_ONCE);
  setSelection([...slots.slice(from, to + 1), ...others]);
  if (to) slot.card.scrollIntoView({ block: "nearest" });
}

// Selects those of these photos that the view has, or else its first, unless it `startsUnselected`.
function selectPhotos(keys) {
  const wanted = new Set(keys), some = slots.filter(({ photo }) => wanted.has(photo.key));
  if (!some.length && view.startsUnselected && !selected.size) clearText(); // It was typed for a photo that never came.
  select(some[0] ?? (view.startsUnselected ? null : slots[0]), false, true, some);
}

function toggle(slot) {
  const some = selected.has(slot) ? [...selected].filter((other) => other !== slot) : [...selected, slot];
  cursor = anchor = some.at(-1) ?? slot;
  setSelection(some);
}

function selectSection(section) {
  const some = slots.filter((slot) => slot.section === section);
  if (cursor?.section !== section) cursor = anchor = some[0];
  setSelection(some);
}

// The card in the row above or below that is nearest to straight up or down.
function aboveOrBelow(step) {
  const from = cursor.card, offset = (slot) => Math.abs(slot.card.offsetLeft - from.offsetLeft);
  let best = cursor;
  for (let at = slots.indexOf(cursor) + step; at >= 0 && at < drawn; at += step) {
    const top = slots[at].card.offsetTop;
    if (top === from.offsetTop) continue;
    if (best !== cursor && top !== best.card.offsetTop) break;
    if (best === cursor || offset(slots[at]) < offset(best)) best = slots[at];
  }
  return best;
}

byId("cards").onscroll = ({ target }) => {
  const last = slots[drawn - 1]?.card;
  if (last && last.offsetTop < target.scrollTop + 3 * target.clientHeight) drawUpTo(drawn + DRAWN_AT_ONCE);
};
