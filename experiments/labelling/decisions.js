// The labels that the reviewer has given: kept in the browser, undone step by step, and saved as a manifest.
"use strict";

const data = JSON.parse(document.getElementById("data").textContent);

const decisions = {
  // By the photo's content, so that work outlives writing the page again with a better classifier.
  labels: new Map(),
  history: [],
  storageKey: `hypmetric review of ${location.pathname}`,
  kept: true, // Whether the browser lets the page store anything.

  load() {
    try {
      this.labels = new Map(JSON.parse(localStorage.getItem(this.storageKey) ?? "[]"));
    } catch {
      this.kept = false;
    }
  },

  // Changes are pairs of a key and a label, or undefined to forget the decision. Returns the opposite changes.
  write(changes) {
    if (this.kept) this.load(); // Another tab may have made some too.
    const before = changes.map(([key]) => [key, this.labels.get(key)]);
    for (const [key, label] of changes) {
      if (label === undefined) this.labels.delete(key);
      else this.labels.set(key, label);
    }
    try {
      localStorage.setItem(this.storageKey, JSON.stringify([...this.labels]));
    } catch {
      this.kept = false;
    }
    return before;
  },

  make(changes) {
    this.history.push(this.write(changes));
  },

  undo() {
    if (this.history.length) this.write(this.history.pop());
  },

  has(item) {
    return this.labels.has(item.key);
  },

  labelOf(item) {
    return this.labels.get(item.key) ?? data.classes[item.label];
  },

  // The examples come first, since a later row for the same photo wins.
  manifest() {
    const parents = new Map(data.classes.map((name, number) => [name, data.parents[number]]));
    const items = [...data.examples.filter((item) => item.path), ...data.photos.filter((item) => this.has(item))];
    const rows = items.map((item) => [item.path, this.labelOf(item), parents.get(this.labelOf(item)) ?? ""]);
    const lines = [["path", "label", "parents"], ...rows].map((row) => row.map(csvCell).join(","));
    return `\ufeff${lines.join("\n")}\n`; // Without the byte-order mark, Excel garbles names.
  },
};

// Text that a spreadsheet would run as a formula gets an apostrophe, as in the table of `classify`.
function csvCell(text) {
  const formula = /^ *[=+\-@\t\r]/.test(text) && !/^[+-]?\d+(\.\d+)?(e[+-]?\d+)?$/.test(text);
  return `"${formula ? "'" : ""}${text.replaceAll('"', '""')}"`;
}
