// Keys and clicks. No letter is a shortcut, so typing a name fills the box for it. Nor is a digit, if a class starts
// with one, if there is no class yet, or if more typing follows it.

const beside = (step) => slots[slots.indexOf(cursor) + step] ?? cursor;
const MOVES = new Map([
  ["ArrowLeft", () => beside(-1)],
  ["ArrowRight", () => beside(1)],
  ["ArrowUp", () => aboveOrBelow(-1)],
  ["ArrowDown", () => aboveOrBelow(1)],
]);

// What a digit does is settled when it is pressed, by what the person saw then.
function pressDigit({ key }) {
  const label = key === "0" ? NO_CLASS : current() && offers(current())[key - 1]?.[0], refusal = whyNotNow(key !== "0") ?? "";
  awaitDigit(key, () => (label !== undefined || refusal) && decide(() => label, refusal));
}

const KEYS = new Map([
  ["Enter", confirmSelection],
  ["Delete", () => byId("remove").click()],
  [" ", zoom],
]);
const WITH_CONTROL = new Map([
  ["z", ({ shiftKey }) => retrace(shiftKey ? "redo" : "undo")],
  ["y", () => retrace("redo")],
  ["a", () => cursor && selectSection(cursor.section)],
]);

// After a digit, a character goes on with a name, and most other keys take the digit. Returns whether the key is used up.
function afterDigit(event) {
  const { key } = event, isCharacter = ([...key].length === 1 || key === "Dead") && !event.ctrlKey && !event.metaKey;
  if (event.repeat) return event.preventDefault(), true;
  if (isCharacter || ["Backspace", "Escape"].includes(key)) forgetDigit();
  else if (!["Shift", "AltGraph", "CapsLock"].includes(key)) return event.preventDefault(), takeDigit(), true;
}

document.onkeydown = (event) => {
  const { key, target } = event;
  if (byId("zoom").open && key === " ") return event.preventDefault(), event.repeat || byId("zoom").close();
  if (document.querySelector("dialog[open]")) return;
  if (digit && afterDigit(event)) return;
  if (target === box && key === "Escape") return clearText(), drawConfirm();
  const isPlain = !event.ctrlKey && !event.metaKey && !event.altKey;
  const startsText = target === box ? box.selectionEnd - box.selectionStart === box.value.length : target.tagName !== "INPUT" && !box.value;
  if (/^[0-3]$/.test(key) && isPlain && startsText && digitsAreKeys()) return event.preventDefault(), event.repeat || pressDigit(event);
  const isUndo = (event.ctrlKey || event.metaKey) && ["z", "y"].includes(key.toLowerCase()) && target === box && !box.value;
  if ((target.tagName === "INPUT" && !isUndo) || (target.tagName === "BUTTON" && ["Enter", " "].includes(key))) {
    return event.repeat && key === "Enter" ? event.preventDefault() : undefined;
  }
  const withControl = (event.ctrlKey || event.metaKey) && !event.altKey; // AltGr is Control and Alt, and types letters.
  const action = withControl ? WITH_CONTROL.get(key.toLowerCase()) : current() && !event.altKey && KEYS.get(key);
  if (action) {
    event.preventDefault();
    if (!event.repeat) action(event); // A key that is held down would decide on photo after photo.
  } else if (!withControl && !event.altKey && cursor && MOVES.has(key)) {
    event.preventDefault();
    select(MOVES.get(key)(), event.shiftKey);
  } else if (!withControl && ([...key].length === 1 || ["Dead", "Process", "Backspace"].includes(key))) {
    box.focus(); // The letter then lands in the box.
  }
};

document.addEventListener("pointerdown", takeDigit, { capture: true });

// The second click of a double click would fall on the next photo's offer. After a click, Enter must not press the
// same button again.
document.addEventListener("click", (event) => {
  const pressed = event.target.closest("button");
  if (!pressed || !event.detail) return;
  pressed.blur();
  if (event.detail > 1 && pressed.closest("#decide")) {
    event.preventDefault();
    event.stopPropagation();
  }
}, { capture: true });

byId("decide").onsubmit = (event) => {
  event.preventDefault();
  confirmSelection();
};
byId("no-class").onclick = () => decide(() => NO_CLASS);
byId("remove").onclick = () => decide((photo) => (isChecked(photo) || photo.listed ? null : undefined));
byId("undo").onclick = () => retrace("undo");
byId("redo").onclick = () => retrace("redo");

store.start((change) => followers.forEach((follower) => follower(change)));
