// What each view lists. A view gives sections of { title, note, photos, buttons, remark }, and a count for the navigation.
//
// The list is fixed when the view is opened, so that no card jumps away while it is corrected. Only in a view that
// is a `queue` do finished cards leave, and the next ones come when none is left. After an undoing, a queue shows again
// the photos that it `takesBack`.

const GLIMPSE = 24; // Photos of each label in the overview.
const PAIRS = 20; // Pairs of confused classes that are listed.

// The classifier may be older than the decisions. It must not bring back a class that was renamed or deleted, nor a label
// that it was taught and that has been taken back.
const presentName = (name) => (store.classes.has(name) ? name : store.renamed.get(name));
const firstGuess = (photo) => (photo.taught !== undefined && !isChecked(photo) ? undefined : presentName(photo.ranking[0]?.[0]));

function ranking(photo) {
  const named = firstGuess(photo) ? photo.ranking.map(([name, probability]) => [presentName(name), probability]) : [];
  return named.filter(([name], place) => name && named.findIndex(([other]) => other === name) === place);
}

const isHidden = (photo) => store.drawn.has(photo.key) && !isChecked(photo); // An audit hides its guesses in every view.
const guessesOf = (photo) => (isHidden(photo) ? [] : ranking(photo));
const guessOf = (photo) => (isHidden(photo) ? undefined : firstGuess(photo));
const labelOf = (photo) => store.labels.get(photo.key) ?? guessOf(photo);
const isChecked = (photo) => store.labels.has(photo.key);
const certainty = (photo) => (isChecked(photo) ? 2 : photo.ranking[0]?.[1] ?? 0);
const leastCertain = (photos) => photos.sort((a, b) => certainty(a) - certainty(b));
const withKeys = (keys) => keys.map((key) => store.photos.get(key)).filter(Boolean);

const photosWhere = (test) => [...store.photos.values()].filter(test);
const inFolder = (photo) => !photo.error && !photo.example;
const isToLabel = (photo) => inFolder(photo) && !isChecked(photo) && !isHidden(photo);
const unchecked = () => photosWhere(isToLabel);
const guessed = () => unchecked().filter(guessOf);
const unknown = () => unchecked().filter((photo) => photo.unknown).sort((a, b) => b.novelty - a.novelty);
const ofNoClass = () => photosWhere((photo) => store.labels.get(photo.key) === NO_CLASS);
const isMistaken = (photo) => photo.mistaken && labelOf(photo) && store.classes.has(photo.mistaken[0]) && photo.mistaken[0] !== labelOf(photo);
const suspects = () => photosWhere((photo) => photo.suspect && isMistaken(photo) && !store.confirmed.has(photo.key));

// Each class → the folder's photos that have it as their label or guess. An unknown photo stands under no class.
function byLabel() {
  const groups = new Map([...store.classes].sort(new Intl.Collator([], { numeric: true }).compare).map((name) => [name, []]));
  for (const photo of store.photos.values()) {
    if (inFolder(photo) && (isChecked(photo) || !photo.unknown)) groups.get(labelOf(photo))?.push(photo);
  }
  return groups;
}

function overview() {
  return [...byLabel()].filter(([, photos]) => photos.length).map(([title, photos]) => ({
    title,
    photos: leastCertain(photos).slice(0, GLIMPSE),
    buttons: photos.length > GLIMPSE ? [button(`Show all ${photos.length}`, () => open(classView(title)))] : [],
  }));
}

// The pairs of classes with the most photos torn between them and examples mistaken between them.
function confusedPairs() {
  const pairs = new Map();
  function add(photo, ...names) {
    const id = JSON.stringify(names.sort());
    if (!pairs.has(id)) pairs.set(id, { title: names.join(" ↔ "), photos: [] });
    pairs.get(id).photos.push(photo);
  }
  for (const photo of store.photos.values()) {
    const [first, second] = photo.review && !photo.unknown && inFolder(photo) && !isChecked(photo) ? guessesOf(photo) : [];
    if (second) add(photo, first[0], second[0]);
    else if (isMistaken(photo)) add(photo, labelOf(photo), photo.mistaken[0]);
  }
  return [...pairs.values()].sort((a, b) => b.photos.length - a.photos.length).slice(0, PAIRS);
}

function listView(name, note, photos, order = (some) => some) {
  return { name, count: () => photos().length, sections: () => [{ title: name, note, photos: order(photos()) }] };
}

const NEXT = {
  name: "To label",
  queue: true,
  always: true,
  count: () => unchecked().length,
  takesBack: isToLabel,
  async sections() {
    const photos = withKeys(await store.queue()).filter(isToLabel);
    const none = store.status?.waiting ? "The first photos are being encoded." : auditIsUnderWay() ? "The others are in the audit." : "Every photo is checked.";
    const note = photos.length ? "Labelling these teaches the most." : none;
    return [{ title: "To label", note, photos }];
  },
};

const LEAST_CERTAIN = listView("Least certain", "Most of the wrong guesses are near the top.", guessed, leastCertain);

const VIEWS = [
  NEXT,
  { name: "By label", count: () => photosWhere((photo) => inFolder(photo) && labelOf(photo)).length, sections: overview },
  LEAST_CERTAIN,
  listView("Unknown", "Unlike every class. Give them a class, or mark them as of no class.", unknown),
  listView("Suspect examples", "Judged by the other examples, each is of another class. Change it, or confirm it.", suspects),
  { name: "Confused pairs", count: () => confusedPairs().length, sections: confusedPairs },
  listView("No class", "You marked these as belonging to no class.", ofNoClass),
  listView("Unreadable", "These files have no label.", () => photosWhere((photo) => photo.error)),
];

const classButtons = []; // Functions from a class to a button that changes it. Only a project has any.

// The photos of `keptKeys` are listed even if they have left the class.
function classView(name, keptKeys = []) {
  const sections = () => {
    const photos = [...new Set([...(byLabel().get(name) ?? []), ...withKeys(keptKeys).filter(inFolder)])];
    const examples = photosWhere((photo) => photo.example && (isChecked(photo) || !store.status) && labelOf(photo) === name);
    const buttons = classButtons.map((make) => make(name));
    const checked = [...photos.filter(isChecked), ...examples];
    const guesses = leastCertain(photos.filter((photo) => !isChecked(photo)));
    return [{ title: name, buttons, photos: guesses, note: "Guesses, the least certain first." }, { title: "Checked", photos: checked }];
  };
  return { name, isClass: true, sections };
}
