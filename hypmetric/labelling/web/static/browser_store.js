// The store of `classify --review`, with the members that project_store.js lists.
//
// The labels in the files on disk are part of the page. Further decisions wait in the browser until a manifest is
// saved. Each remembers what the files said when it was made, and is dropped once they say something else.

const QUEUE = 12; // Photos in the queue at a time.

const data = JSON.parse(byId("data").textContent);
const given = new Map(Object.entries(data.given));
const parents = new Map(data.parents); // Each class of the files → the groups above it.

function stands([key, { label, was, isNew }]) {
  return (given.get(key) ?? null) === was && (isNew || !label || parents.has(label));
}

const store = {
  photos: new Map(data.photos.map((photo) => [photo.key, photo])),
  decided: new Map(), // Key → { label, was, isNew }. The label is null where a given one was removed.
  history: [], future: [], // The steps that can be undone and redone.
  renamed: new Map(), drawn: new Set(),
  isKept: true, // Whether the browser stores what it is given.
  storageKey: `hypmetric review of ${location.pathname}`,

  start(onChange) {
    this.onChange = onChange;
    const dropped = this.load().filter((entry) => !stands(entry));
    this.keep(dropped.map(([key]) => [key, undefined]));
    const lost = dropped.filter(([key, { label }]) => (given.get(key) ?? null) !== label).length;
    if (lost) tell(`The files have changed since ${counted(lost, "decision")} in this browser, and the files count.`);
    window.onstorage = () => this.keep([]); // Another tab has decided something.
    onChange("photos");
  },

  // Returns the stored entries. A browser may refuse to store, and then this tab's own are all there is.
  load() {
    if (!this.isKept) return [...this.decided];
    try {
      const entries = JSON.parse(localStorage.getItem(this.storageKey) ?? "[]");
      // Version 0.2 stored the label alone.
      return entries.map(([key, one]) => [data.formerKeys[key] ?? key, typeof one === "string" ? { label: one, was: null, isNew: true } : one]);
    } catch {
      return [];
    }
  },

  // Changes are pairs of a key and a decision, or undefined to forget it. Returns the opposite changes.
  keep(changes) {
    const stored = new Map(this.load());
    const before = changes.map(([key]) => [key, stored.get(key)]);
    for (const [key, decision] of changes) decision ? stored.set(key, decision) : stored.delete(key);
    try {
      if (changes.length) localStorage.setItem(this.storageKey, JSON.stringify([...stored]));
    } catch {
      this.isKept = false;
    }
    this.decided = new Map([...stored].filter(stands));
    this.labels = new Map(given);
    for (const [key, { label }] of this.decided) label === null ? this.labels.delete(key) : this.labels.set(key, label);
    this.classes = new Set([...parents.keys(), ...this.labels.values()].filter((name) => name !== NO_CLASS));
    this.confirmed = new Set(this.decided.keys());
    const waiting = [...this.decided.keys()].filter((key) => this.isNotInFiles(key)).length;
    const risk = this.isKept ? "" : " This browser keeps nothing, so save before you leave.";
    this.saving = waiting ? `${counted(waiting, "decision")} not yet in the files, with a bar at the label.${risk}` : "";
    [this.last, this.undone] = [this.history, this.future].map((steps) => steps.at(-1)?.summary ?? "");
    this.onChange("decisions");
    return before;
  },

  isNotInFiles(key) {
    return this.decided.has(key) && this.decided.get(key).label !== (given.get(key) ?? null);
  },

  async label(pairs) {
    const photos = inWords(withKeys(pairs.map(([key]) => key))), names = new Set(pairs.map(([, label]) => label));
    const step = { summary: names.has(null) ? `Remove the label of ${photos}` : `Label ${photos}${names.size > 1 ? "" : ` as ${nameOf(pairs[0][1])}`}` };
    this.history.push(step);
    this.future = [];
    step.inverse = this.keep(pairs.map(([key, label]) => {
      const isListed = given.has(key) || this.photos.get(key).listed;
      return [key, (label !== null || isListed) && { label, was: given.get(key) ?? null, isNew: !parents.has(label) }];
    }));
  },

  reverse(from, to) {
    to.push(from.pop());
    to.at(-1).inverse = this.keep(to.at(-1).inverse);
  },

  async undo() {
    this.reverse(this.history, this.future);
  },

  async redo() {
    this.reverse(this.future, this.history);
  },

  async queue() {
    return leastCertain(unchecked()).slice(0, QUEUE).map((photo) => photo.key);
  },

  neighbours: async (photo) => ({ nearest: photo.nearest ?? [] }),
  thumbnail: (photo) => photo.thumbnail,
  original: (photo) => (photo.path.toWellFormed?.() ?? photo.path).split("/").map(encodeURIComponent).join("/"),
};

for (const { key } of data.rows) if (store.photos.has(key)) store.photos.get(key).listed = true;
