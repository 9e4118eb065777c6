// Small helpers for all parts of the page. Names reach the page as text nodes only.

const NO_CLASS = ""; // The label of a photo that belongs to no class.

const byId = (id) => document.getElementById(id);
const percent = (share) => `${Math.round(100 * share)}%`;
const counted = (count, noun = "photo") => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const nameOf = (label) => (label === NO_CLASS ? "no class" : label);

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const button = (text, onclick, properties) => element("button", { type: "button", onclick, ...properties }, text);
const caption = (text) => element("p", { className: "caption" }, text);

// Shows a message above the cards, or hides it if there is none.
function tell(text) {
  byId("message").textContent = text ?? "";
  byId("message").hidden = !text;
}

// Runs some work, and shows the message of any failure.
async function attempt(work) {
  try {
    tell();
    return await work();
  } catch (error) {
    tell(error.message);
  }
}

// Asks in a dialog. Resolves to null if it is cancelled, and otherwise to the text of its box, which only a `name` shows.
function ask(question, action, name) {
  const dialog = byId("question"), input = dialog.querySelector("input"), [yes, no] = dialog.querySelectorAll("button");
  dialog.querySelector("p").textContent = question;
  Object.assign(input, { hidden: name === undefined, value: name ?? "" });
  yes.textContent = action;
  dialog.returnValue = "no";
  dialog.showModal();
  if (input.hidden) no.focus(); // So a second Enter does not agree to what was not read.
  else input.select();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "yes" ? input.value : null)));
}
