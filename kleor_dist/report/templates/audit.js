const suspects = [...document.querySelectorAll(".suspect")];
const labels = [...byId("labels").options].map((option) => option.value);
const storageKey = `kleor audit ${document.querySelector("nav").dataset.savedAs}`;

// The new label, by id and old label, so that a dismissal outlasts a reindex. That keeps the old one.
const keyOf = (line) => JSON.stringify([line.dataset.case, line.dataset.class]);
const savedChoices = () => JSON.parse(localStorage.getItem(storageKey) ?? "{}");

function showChoices(lines = suspects) {
  const choices = savedChoices();
  for (const line of lines) {
    const chosen = choices[keyOf(line)];
    const isDecided = chosen !== undefined;
    if (!isDecided && !line.classList.contains("decided")) continue;
    line.classList.toggle("decided", isDecided);
    line.querySelector("[value=undo]").hidden = !isDecided;
    const words = chosen === line.dataset.class ? `✓ Stays ${chosen || "unlabelled"}` : `✓ Now ${chosen}`;
    line.querySelector(".chosen").textContent = isDecided ? words : "";
  }
}

function move(from, step) {
  const start = from ? Number(from.dataset.position) + step : 0;
  for (let position = start; suspects[position]; position += from ? step : 1) {
    if (!suspects[position].hidden) return suspects[position].focus();
  }
}

let lastChosen;

function choose(line, label) {
  lastChosen = line;
  // Read afresh, as another tab may have the same page open.
  localStorage.setItem(storageKey, JSON.stringify({ ...savedChoices(), [keyOf(line)]: label }));
  showChoices([line]);
  line.querySelector("input").value = "";
  applyFilters();
  line.focus({ preventScroll: true });
}

const actions = {
  accept: (line) => choose(line, line.dataset.suggested),
  dismiss: (line) => choose(line, line.dataset.class),
  undo: (line) => choose(line, undefined),
};

function correct(input) {
  const typed = input.value.trim();
  const label = labels.find((each) => each.toLowerCase() === typed.toLowerCase());
  const isMeant = label !== undefined || confirm(`No case is labelled "${typed}". Make it a new label?`);
  if (isMeant) choose(input.closest(".suspect"), labels.includes(typed) ? typed : (label ?? typed));
  return isMeant;
}

// An apostrophe keeps a spreadsheet from running text as a formula.
function cell(text) {
  const isFormula = /^[=+\-@\t\r]/.test(text) && !/^-\d+(\.\d+)?$/.test(text);
  return `"${isFormula ? "'" : ""}${text.replaceAll('"', '""')}"`;
}

byId("download").onclick = () => {
  const choices = savedChoices();
  const decided = suspects.filter((line) => keyOf(line) in choices);
  const rows = decided.map((line) => [line.dataset.case, line.dataset.class, choices[keyOf(line)]].map(cell).join(","));
  const content = new Blob([["id,label,new_label", ...rows, ""].join("\r\n")], { type: "text/csv" });
  Object.assign(document.createElement("a"), { href: URL.createObjectURL(content), download: "labels.csv" }).click();
};

addEventListener("click", ({ target }) => target.matches(".suspect button") && actions[target.value](target.closest(".suspect")));
// Leaving the box is enough for a label that is on the list. Anything else may be half typed.
addEventListener("change", ({ target }) => target.matches(".suspect input") && labels.includes(target.value) && correct(target));
addEventListener("storage", () => showChoices());
addEventListener("keydown", (event) => {
  const { key, target } = event;
  const line = target.closest(".suspect");
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (target.matches("input, select")) {
    if (line && key === "Escape") (target.value = ""), line.focus();
    if (line && key === "Enter" && target.value.trim() && correct(target)) move(line, 1);
    return;
  }
  if (key === "j" || key === "k") move(line, key === "j" ? 1 : -1);
  else if (line && key === "c") event.preventDefault(), line.querySelector("input").focus();
  else if (key === "u" && (line || lastChosen)) actions.undo(line?.matches(".decided") ? line : (lastChosen ?? line));
  else if (line && (key === "a" || key === "d")) actions[key === "a" ? "accept" : "dismiss"](line), move(line, 1);
});

suspects.forEach((line, position) => (line.dataset.position = position));
if (suspects.length) showChoices();
const applyFilters = filtering(
  [...document.querySelectorAll("article")],
  (line) => !byId("state").value || line.matches(byId("state").value === "open" ? ".suspect:not(.decided)" : ".decided"),
  (shown) => {
    const decided = document.querySelectorAll(".decided").length;
    const own = shown.filter((line) => line.matches(".suspect")).length;
    document.querySelector("output").value = suspects.length
      ? `${counted(own)} of ${counted(suspects.length)} to check, ${counted(decided)} decided`
      : `${counted(shown.length)} shown`;
  },
);
