// Deciding on the selected photos, and taking steps back. The selection moves on at once, while the store saves.

const PAUSE = 300; // Milliseconds. No one has judged a photo that appeared more recently, so a key then is a slip.
const ENDS_AUDIT = "This ends the audit that is under way, before it has a result.";
const OF_PHOTOS = /^(Label|Remove the label) /; // The summaries of the steps that decide on photos.

let pausedUntil = 0, offersPausedUntil = 0, deciding = 0; // The last counts the steps that are on their way.
const saving = new Set(); // The keys of those steps' photos.

const pause = () => (pausedUntil = performance.now() + PAUSE);
const isLoading = () => Boolean(cursor?.card.querySelector("img")) && !cursor.loaded;
const inWords = (photos) => (photos.length === 1 ? photos[0].name : counted(photos.length));
const isToCome = (key) => store.photos.has(key) || store.status.waiting > 0; // After a start, it may not be read yet.
const unanswered = () => [...store.drawn].filter((key) => !store.labels.has(key) && isToCome(key));
const auditIsUnderWay = () => unanswered().length > 0;

// Why a key that is pressed now cannot be meant for the selected photo, if it cannot.
function whyNotNow(takesOffer) {
  if (fetching || !current() || performance.now() < pausedUntil || isLoading()) return "That came before the photo could be seen, and was ignored.";
  const now = performance.now(), hasJustChanged = ({ changedAt }) => changedAt !== undefined && now < changedAt + 3 * PAUSE;
  const isUnsettled = now < offersPausedUntil || (selected.size > 1 && [...selected].some(hasJustChanged));
  if (takesOffer && isUnsettled) return "The offered classes changed just then, so that was ignored.";
}

// What a person should know before these slots get their labels. It is empty if there is no need to ask.
function doubtsAbout(chosen, labelFor) {
  const changes = ({ photo }) => (store.labels.get(photo.key) ?? null) !== labelFor(photo);
  const unseen = chosen.filter((slot) => !slot.seen && slot !== cursor).length;
  const relabelled = chosen.length > 1 ? chosen.filter((slot) => isChecked(slot.photo) && changes(slot)).length : 0;
  const endsAudit = chosen.some((slot) => changes(slot) && !store.drawn.has(slot.photo.key)) && auditIsUnderWay();
  const label = labelFor(chosen[0].photo), isSlip = /^\d+$/.test(label) && digitsAreKeys(); // Two quick digits, perhaps.
  return [
    isSlip && `It makes the new class ${label}.`,
    unseen && `Of those, ${unseen.toLocaleString("en")} have not been on your screen.`,
    relabelled && `It changes ${counted(relabelled, "label")} that you have given.`,
    endsAudit && ENDS_AUDIT,
  ].filter(Boolean).join(" ");
}

function moveOn() {
  const after = slots.findLastIndex((slot) => selected.has(slot)) + 1;
  if (!view.queue) return select(slots[after]?.card ? slots[after] : cursor, false, true); // It may lie beyond those drawn.
  const isOpen = ({ photo }) => !isChecked(photo) && !saving.has(photo.key);
  select(slots.slice(after).find(isOpen) ?? slots.find(isOpen), false, true);
}

// Stores `labelFor(photo)` for each selected photo: a class, NO_CLASS, null to remove the label, or undefined to skip it.
async function decide(labelFor, refusal = whyNotNow()) {
  if (refusal && box.value) box.select(); // More typing then replaces the text, and is not added to it.
  if (refusal) return tell(refusal);
  const chosen = [...selected].filter(({ photo }) => canLabel(photo) && labelFor(photo) !== undefined);
  if (chosen.some(({ photo, card }) => labelFor(photo) !== null && card?.querySelector(".absent"))) {
    return tell("A photo whose file has moved or changed cannot be labelled until the folder is read again.");
  }
  if (!chosen.length) return;
  const photos = chosen.map(({ photo }) => photo), labels = photos.map((photo) => [photo.key, labelFor(photo)]);
  deciding++;
  try {
    let version; // That of the decisions which a question has described.
    if (doubtsAbout(chosen, labelFor)) {
      await store.pending;
      version = store.version;
      const question = `This decides on ${inWords(photos)}. ${doubtsAbout(chosen, labelFor)}`;
      if ((await ask(question, photos.length > 1 ? `Decide on all ${photos.length}` : "Decide")) === null) return;
    }
    await save(photos, labels, version);
  } finally {
    deciding--;
    follow("decisions");
  }
}

async function save(photos, labels, version) {
  const typed = box.value, first = slots.find((slot) => slot.photo.key === photos[0].key);
  for (const { key } of photos) saving.add(key);
  tell();
  clearText();
  moveOn();
  try {
    await store.label(labels, version);
    if (labels[0][1] === null) tell(`Removed the label of ${inWords(photos)}. Undo brings it back.`);
  } catch (error) {
    tell(`${inWords(photos)}: ${error.isUnconfirmed ? "this may not have been saved" : "not saved"}. ${error.message}`);
    if (typed) drafts.set(photos[0].key, typed);
    if (!selected.size && !box.value && slots.includes(first)) select(first, false, true);
  } finally {
    for (const { key } of photos) saving.delete(key);
  }
}

function confirmSelection() {
  const typed = typedLabel();
  if (typed !== undefined) decide(() => typed);
  else if (current()) decide(labelOf, whyNotNow(true));
}

// Undoes or redoes a step, and returns to its photos. Nothing is selected meanwhile, so typing waits for those.
async function retrace(way) {
  const before = [...selected];
  deciding++;
  select(null);
  try {
    await store.pending;
    const summary = way === "undo" ? store.last : store.undone, { labels, version } = store;
    const isOtherLabel = (key) => !store.drawn.has(key) && !summary.startsWith("Rename");
    const endsAudit = auditIsUnderWay() && (way === "undo" ? summary.startsWith("Draw") : store.undoneKeys.some(isOtherLabel));
    if (!summary || (endsAudit && (await ask(ENDS_AUDIT, way === "undo" ? "Undo" : "Redo")) === null)) return;
    await store[way](version);
    tell(`${way === "undo" ? "Undone" : "Redone"}: ${summary}.`);
    const changed = [...new Set([...labels.keys(), ...store.labels.keys()])].filter((key) => labels.get(key) !== store.labels.get(key));
    if (OF_PHOTOS.test(summary)) await returnTo(withKeys(changed), summary);
  } catch (error) {
    tell(`Not ${way}ne. ${error.message}`);
  } finally {
    deciding--;
    if (!selected.size && !fetching) selectPhotos(before.map(({ photo }) => photo.key));
    follow("decisions");
  }
}

async function returnTo(photos, summary) {
  const keys = photos.map(({ key }) => key), shown = new Set(slots.map(({ photo }) => photo.key));
  if (keys.length && keys.every((key) => shown.has(key))) return selectPhotos(keys);
  if (!keys.length) return;
  if (photos.every((photo) => view.takesBack?.(photo))) {
    const others = withKeys([...shown]).filter((photo) => !keys.includes(photo.key) && view.takesBack(photo));
    return open(view, keys, view === NEXT ? [{ title: view.name, photos: [...photos, ...others] }] : undefined);
  }
  await open({ name: summary, sections: () => [{ title: summary, photos: withKeys(keys) }] }, keys);
}
