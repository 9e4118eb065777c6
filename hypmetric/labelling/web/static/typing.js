// The box for a class. Its text belongs to the photo for which it was typed, and never passes to another.

const DIGIT_WAIT = 600; // Milliseconds. A digit that no other character follows so soon is a key, and starts no name.

const box = byId("class");
const drafts = new Map(); // The text that waits for each photo that is no longer selected.
let typedFor = null; // The key of the text's photo. Text that is typed between two photos has none, and goes to the next.
let digit = null; // The digit that may yet start a name: its timer, and what it does as a key.

function clearText() {
  [box.value, typedFor] = ["", null];
  box.blur();
}

function keepTextWithItsPhoto() {
  if (typedFor !== null && ![...selected].some(({ photo }) => photo.key === typedFor)) {
    forgetDigit();
    drafts.set(typedFor, box.value);
    clearText();
  }
  const key = current()?.key;
  if (key === undefined) return;
  box.value ||= drafts.get(key) ?? "";
  drafts.delete(key);
  if (box.value) typedFor ??= key;
}

box.oninput = () => {
  typedFor = box.value ? typedFor ?? current()?.key ?? null : null;
  drawConfirm();
};

// The class that the typed text means. It is a known one, whatever its case, or else a new one.
function classFor(text) {
  const typed = text.trim().normalize("NFC");
  return store.classes.has(typed) ? typed : [...store.classes].find((name) => name.toLowerCase() === typed.toLowerCase()) ?? typed;
}

// What the box says: a class, NO_CLASS, or undefined if it is empty.
function typedLabel() {
  const name = classFor(box.value);
  return !name ? undefined : !store.classes.has(name) && /^no[\s_-]*class$/i.test(name) ? NO_CLASS : name;
}

function awaitDigit(character, action) {
  box.focus();
  box.value = character;
  box.oninput();
  digit = { action, timer: setTimeout(takeDigit, DIGIT_WAIT) };
}

function forgetDigit() {
  clearTimeout(digit?.timer);
  digit = null;
}

function takeDigit() {
  if (!digit) return;
  const { action } = digit;
  forgetDigit();
  clearText();
  drawConfirm();
  action();
}
