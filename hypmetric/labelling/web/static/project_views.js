// What only a project's page has: changing the classes, similar photos, exports, and the state of the work.

// Classes

// Asks about a step, and takes it unless the decisions that the question describes have changed meanwhile.
async function changeClass(action, question, verb, name, suggested) {
  await store.pending;
  const { version } = store, members = [...store.labels].filter(([, label]) => label === name).map(([key]) => key);
  const endsAudit = action !== "rename" && members.some((key) => !store.drawn.has(key)) && auditIsUnderWay();
  const typed = await ask(`${endsAudit ? `${ENDS_AUDIT} ` : ""}${question(counted(members.length, "labelled photo"))}`, verb, suggested);
  if (typed === null) return;
  // A renaming may change nothing but the case, so it takes the text as it is.
  const other = suggested === undefined ? [] : [action === "rename" ? typed.trim().normalize("NFC") : classFor(typed)];
  await attempt(() => store.act(action, { names: [...(name === undefined ? [] : [name]), ...other], version }));
}

classButtons.push(
  (name) => button("Rename", () => changeClass("rename", () => `A new name for ${name}:`, "Rename", name, name)),
  (name) => button("Merge", () => changeClass("merge", (photos) => `Move the ${photos} of ${name} into the class:`, "Merge", name, "")),
  (name) => button("Delete", () => changeClass("delete", (photos) => `Delete ${name}, and remove the label of ${photos}?`, "Delete", name)),
);

byId("undo").before(button("New class", () => changeClass("add", () => "The name of the new class:", "Make the class", undefined, "")));

// Similar photos

byId("similar").onclick = () => {
  if (!current()) return;
  const photo = current(), title = `Like ${photo.name}`;
  const sections = async () => [{ title, note: "The most alike first.", photos: withKeys([photo.key, ...(await store.neighbours(photo)).similar]) }];
  open({ name: title, sections });
};

// Exports

const EXPORTS = [
  ["table", "Table", "A CSV file with each photo's label, and whether you gave it."],
  ["folders", "Sorted folders", "A copy of each photo in the folder of its label."],
  ["classifier", "Classifier", "A file for classify --model, score and export."],
  ["label_studio", "Label Studio", "Tasks with your labels as annotations, and the guesses as predictions."],
];

function slowButton(text, action, details) {
  const made = button(text, async () => {
    made.disabled = true;
    await attempt(async () => {
      await store.pending;
      tell((await request(`act/${action}`, { version: store.version, ...details })).message);
    });
    made.disabled = false;
  });
  return made;
}

const FILES = {
  name: "Export",
  always: true,
  sections: () => [
    ...EXPORTS.map(([kind, title, note]) => ({ title, note, photos: [], buttons: [slowButton("Export", "export", { kind })] })),
    { title: "The folder", note: "Finds photos that were added or moved since the start.", photos: [], buttons: [slowButton("Read it again", "scan")] },
  ],
};

VIEWS.push(AUDIT, FILES);

// The state of the work

const SEEN = `hypmetric warnings of ${location.pathname}`; // How many of them have been dismissed.

let shownError = "", shownWarnings = 0;

async function drawWarnings() {
  const fresh = (await request("warnings")).slice(Number(sessionStorage.getItem(SEEN)));
  byId("warnings").firstChild.textContent = [...new Set(fresh)].join("\n");
  byId("warnings").hidden = !fresh.length;
}

byId("warnings").lastChild.onclick = () => {
  sessionStorage.setItem(SEEN, shownWarnings);
  byId("warnings").hidden = true;
};

function followProject(change) {
  if (change !== "status") return;
  const { read, waiting, lost, fitting, working = [], warnings = 0, error } = store.status, [bar, text] = byId("encoding").children;
  byId("encoding").hidden = !waiting && !lost;
  Object.assign(bar, { hidden: !waiting, value: read / (read + waiting) });
  text.textContent = waiting
    ? `Encoded ${read.toLocaleString("en")} of ${counted(read + waiting)}. You can label meanwhile.`
    : `Labelled, but not found: ${counted(lost ?? 0)}. The project keeps those labels.`;
  Object.assign(byId("working"), { hidden: !working.length, textContent: working.join(" ") });
  document.body.classList.toggle("fitting", Boolean(fitting && !error));
  if ((error ?? "") !== shownError) tell((shownError = error ?? ""));
  if (warnings !== shownWarnings) drawWarnings().then(() => (shownWarnings = warnings), () => {}); // It is tried again.
}

followers.push(followProject);
