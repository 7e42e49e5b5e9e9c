// The keyboard's shortcuts. page.html lists them for the user.

const find = selector => document.querySelector(selector);
let previousKey = "";

function moveRow(step) {
  const rows = [...document.querySelectorAll("main [data-row]")];
  const index = rows.indexOf(document.activeElement);
  rows[index < 0 ? 0 : index + step]?.focus();
}

const shortcuts = new Map([
  ["/", () => find("main input[type=search]")?.focus()],
  ["j", () => moveRow(1)],
  ["k", () => moveRow(-1)],
  ["?", () => find("#help").showModal()],
  ["Escape", () => find("[data-back]")?.click()],
]);

addEventListener("keydown", event => {
  const afterG = previousKey === "g";
  previousKey = "";
  if (event.ctrlKey || event.metaKey || event.altKey || find("#help").open) return;
  if (event.target.matches("input, select")) {
    if (event.key !== "Escape") return;
    find("main").focus();
  } else if (afterG && /^[a-z]$/.test(event.key)) {
    find(`[data-key=${event.key}]`)?.click();
  } else if (shortcuts.has(event.key)) {
    shortcuts.get(event.key)();
  } else {
    previousKey = event.key;
    return;
  }
  event.preventDefault();
});

addEventListener("click", event => {
  if (event.target.closest("[data-help]")) find("#help").showModal();
  if (event.target.closest("#skip")) find("main")?.focus();
});
