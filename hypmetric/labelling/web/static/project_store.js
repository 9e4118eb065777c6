// The store of `hypmetric label`. Decisions live in the project on disk, and the page shows what the server has saved.
//
// The other scripts use either this store or that of browser_store.js, through these members:
//   photos, labels, classes, confirmed         the cards by key, and the decisions
//   renamed, drawn                             what has become of former classes, and the keys that an audit has drawn
//   last, undone                               the summaries of the steps that would be undone and redone
//   saving                                     a few words on whether the decisions are safe
//   start(onChange)                            calls onChange("decisions" | "photos" | "status") whenever those change
//   label(pairs), undo(), redo()               resolve once that is stored, or throw. Each may also be given a `version`
//   version, pending                           that of the decisions, and a promise that all steps so far have ended
//   queue(), neighbours(photo)                 resolve to keys
//   thumbnail(photo), original(photo)          addresses of pictures

const POLL = 500; // Milliseconds between looks at the server.
const UNREACHABLE = "The server does not answer. Run hypmetric label again, and open the address that it prints.";

const lostAnswer = () => Object.assign(new Error(UNREACHABLE), { isUnconfirmed: true });

async function request(address, body) {
  const options = body && { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(address, options).catch(() => Promise.reject(lostAnswer()));
  if (response.ok) return response.json().catch(() => Promise.reject(lostAnswer()));
  const failure = response.status === 403 ? UNREACHABLE : `The server has failed, with status ${response.status}.`;
  throw new Error((await response.json().catch(() => ({}))).error ?? failure);
}

const store = {
  photos: new Map(), labels: new Map(), classes: new Set(), confirmed: new Set(), renamed: new Map(), drawn: new Set(),
  last: "", undone: "", saving: "",
  version: -1, revision: -1, status: { read: 0, waiting: 1 },
  pending: Promise.resolve(), // Decisions are sent one after the other, each with the version that the last one left.
  unsaved: 0,

  async start(onChange) {
    this.onChange = onChange;
    window.onfocus = () => this.look(); // Timers are slowed down in a hidden tab.
    window.onbeforeunload = (event) => (this.unsaved ? event.preventDefault() : undefined);
    for (;;) {
      await this.look();
      await new Promise((resolve) => setTimeout(resolve, POLL));
    }
  },

  async look() {
    try {
      this.status = await request("status");
      if (this.status.version !== this.version && !this.unsaved) this.adopt(await request("decisions"));
      if (this.status.revision !== this.revision) {
        const { revision, photos } = await request("photos");
        Object.assign(this, { revision, photos: new Map(photos.map((photo) => [photo.key, photo])) });
        this.onChange("photos");
      }
    } catch (error) {
      this.status = { ...this.status, error: error.message };
    }
    this.onChange("status");
  },

  adopt({ version, labels, classes, confirmed, renamed, drawn, last, undone, undoneKeys }) {
    if (version <= this.version) return; // Answers may overtake each other.
    Object.assign(this, { version, last, undone, undoneKeys });
    Object.assign(this, { labels: new Map(Object.entries(labels)), renamed: new Map(Object.entries(renamed)) });
    Object.assign(this, { classes: new Set(classes), confirmed: new Set(confirmed), drawn: new Set(drawn) });
    this.onChange("decisions");
  },

  // Sends one step. If the answer is lost on its way, the server can still tell whether it has saved the step.
  async send(action, details) {
    const id = crypto.randomUUID();
    try {
      return await request(`act/${action}`, { ...details, id, version: details.version ?? this.version });
    } catch (error) {
      if (!error.isUnconfirmed) throw error;
      await new Promise((resolve) => setTimeout(resolve, POLL));
      if ((await request("status")).saved.includes(id)) return request("decisions");
      throw new Error("It did not reach the server.");
    }
  },

  act(action, details) {
    this.unsaved++;
    this.saving = "Saving…";
    this.onChange("status");
    const sent = this.pending.then(async () => {
      try {
        this.adopt(await this.send(action, details));
        this.saving = this.unsaved > 1 ? "Saving…" : "Saved";
      } catch (error) {
        this.saving = "Not saved";
        throw error;
      } finally {
        this.unsaved--;
        this.onChange("status");
      }
    });
    this.pending = sent.catch(() => this.look());
    return sent;
  },

  label(labels, version) {
    return this.act("label", { labels, version });
  },

  undo(version) {
    return this.act("undo", { version });
  },

  redo(version) {
    return this.act("redo", { version });
  },

  queue: () => request("queue"),
  neighbours: (photo) => request(`neighbours/${photo.key}`),
  thumbnail: (photo) => (photo.error ? "" : `picture/${photo.key}`),
  original: (photo) => `picture/${photo.key}?full`,
};
