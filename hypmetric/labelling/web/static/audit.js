// The audit, and the advice at the foot of a project's page. The server works both out, so every tab shows the same.

let outlook = { next: "wait" }, outlookAsked = 0;

const tenths = (share) => (100 * share).toFixed(1);
const toAnswer = () => withKeys(unanswered());

function finding() {
  if (!outlook.found) return "";
  const { accuracy, interval: [low, high], drawn, wrong } = outlook.found;
  const share = outlook.is_current ? `${tenths(accuracy)}% of the folder is right` : `At the last audit, ${tenths(accuracy)}% of the folder was right`;
  return `${share} (95% interval ${tenths(low)} to ${tenths(high)}%), with ${wrong} of ${drawn} guesses wrong. `;
}

function advice() {
  const { next, found, to_check: count, first, unchecked } = outlook, top = "at the top of “Least certain”";
  if (auditIsUnderWay()) return `An audit is under way, with ${counted(unanswered().length)} left to answer. Their guesses are hidden.`;
  if (next === "done") return finding() + (unchecked ? "Done: this audit asks for no more checking." : "Done: every photo is checked.");
  if (next === "check" && first < count) return `${finding()}For the target, check up to ${counted(count)}. Start with the ${first} ${top}, and then audit again.`;
  if (next === "check") return `${finding()}For the target, check ${counted(count)} ${top}. Then audit again.`;
  if (next !== "audit") return "";
  if (found) return `${finding()}Audit again, to see whether the target is reached.`;
  return `${count ? `By the classifier's own confidence, check about ${counted(count)} ${top}. ` : ""}Only an audit measures the accuracy.`;
}

function drawAdvice() {
  const [text, goOn] = byId("outlook").children;
  text.textContent = advice();
  goOn.hidden = view === AUDIT || !(auditIsUnderWay() || outlook.next === "audit");
  byId("outlook").hidden = !text.textContent;
}

async function fetchOutlook(query = "") {
  const mine = ++outlookAsked, answer = await request(`outlook${query}`);
  if (mine === outlookAsked) outlook = answer;
  drawAdvice();
  return answer;
}

function drawButton(count, isFurther) {
  const version = store.version; // So that a second click, or another tab's, draws no more.
  const made = button(`Draw ${count}${isFurther ? " more" : ""} ${count === 1 ? "photo" : "photos"}`, async () => {
    made.disabled = true;
    await attempt(() => store.act("audit", { version }));
    made.disabled = false;
  }, { className: "primary" });
  return made;
}

const AUDIT = {
  name: "Audit",
  always: true,
  count: () => toAnswer().length || "",
  takesBack: isHidden,
  async sections() {
    const { found, is_current: isCurrent, next, size, unchecked } = await fetchOutlook(), photos = toAnswer();
    Object.assign(this, { queue: photos.length > 0, startsUnselected: !photos.length, drawnAt: store.version });
    if (photos.length) return [{ title: "Audit", photos, note: "Give each of these its class. The guesses are hidden, so that they cannot sway you." }];
    const note = [
      found ? finding() : "An audit draws unchecked photos at random. Your answers tell how much of the whole folder is right.",
      !unchecked && next === "done" ? "Every photo is checked." : "The classifier learns from your answers once you change any other label.",
    ];
    const sections = [{ title: "Audit", note, photos: [], content: unchecked ? drawButton(Math.min(size, unchecked), isCurrent) : "" }];
    const wrong = withKeys(Object.keys(found?.guesses ?? {}));
    const remark = (photo) => `guessed ${found.guesses[photo.key]}`;
    return wrong.length ? [...sections, { title: "Wrong guesses", photos: wrong, remark }] : sections;
  },
};

LEAST_CERTAIN.sections = async () => {
  const asked = new Set((await fetchOutlook("?asked")).asked);
  const others = leastCertain(guessed().filter(({ key }) => !asked.has(key)));
  if (!asked.size) return [{ title: LEAST_CERTAIN.name, note: "Most of the wrong guesses are near the top.", photos: others }];
  const note = "The last audit asks for these. They were the least certain when it was drawn.";
  return [{ title: "To check before the next audit", note, photos: withKeys([...asked]) }, { title: "The others", photos: others }];
};

let shownTarget = null;

function followAudit(change) {
  const { target } = store.status, isNewTarget = target !== undefined && target !== shownTarget;
  if (isNewTarget) byId("target").value = +(100 * (shownTarget = target)).toFixed(6);
  if (change !== "status" || isNewTarget) fetchOutlook().catch(() => {}); // The next status tells of a failure.
  drawAdvice();
  if (fetching || deciding) return;
  if (isNewTarget && view === LEAST_CERTAIN) openAgain(view);
  if (view === AUDIT && !AUDIT.queue && AUDIT.drawnAt !== store.version) openAgain(view);
}

followers.push(followAudit);
byId("go-on").onclick = () => open(AUDIT);
byId("target").onchange = ({ target: input }) => attempt(async () => {
  const { value, min, max } = input;
  if (!value || !input.checkValidity()) {
    input.value = +(100 * shownTarget).toFixed(6);
    throw new Error(`The target must be from ${min} to ${max}%, so it stays at ${input.value}%.`);
  }
  await request("act/target", { version: store.version, target: value / 100 });
  await store.look();
});
