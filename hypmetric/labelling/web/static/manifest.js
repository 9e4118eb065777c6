// The manifest that the review page saves. It has one row for each photo, which says what was last decided about it.

// The manifest is saved wherever the browser likes, so each row has the absolute path beside the one from this page.
function fullPath(path) {
  if (location.protocol !== "file:") return "";
  const address = new URL(store.original({ path }), location.href);
  const plain = decodeURIComponent(address.pathname).replace(/^\/(?=[A-Za-z]:\/)/, ""); // A drive of Windows.
  return address.host ? `//${address.host}${plain}` : plain;
}

// Text that a spreadsheet would run as a formula gets an apostrophe, as in the table of `classify`.
function csvCell(text) {
  const formula = /^[ ']*[=+\-@\t\r]/.test(text) && !/^[+-]?\d+(\.\d+)?(e[+-]?\d+)?$/.test(text);
  return `"${formula ? "'" : ""}${text.replaceAll('"', '""')}"`;
}

function manifest() {
  const decided = [...store.decided].map(([key, { label }]) => ({ key, label, path: store.photos.get(key)?.path }));
  const shown = new Set(decided.filter(({ path }) => path).map(({ key }) => key));
  const rows = [...data.rows.filter(({ key }) => !shown.has(key)), ...decided.filter(({ key }) => shown.has(key))];
  const cells = rows.map(({ key, label, path, unchecked }) => [
    path,
    label ?? "",
    parents.get(label) ?? "",
    `sha256:${key.slice(0, 16)}`,
    unchecked ? "true" : "",
    label === null ? "removed" : "given",
    fullPath(path),
  ]);
  const header = ["path", "label", "parents", "checksum", "unchecked", "source", "full_path"];
  const lines = [header, ...cells].map((row) => row.map(csvCell).join(","));
  return `\ufeff${lines.join("\n")}\n`; // Without the byte-order mark, Excel garbles names.
}

byId("save").onclick = () => {
  const href = URL.createObjectURL(new Blob([manifest()], { type: "text/csv" }));
  element("a", { href, download: "corrections.csv" }).click();
};
