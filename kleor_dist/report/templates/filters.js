const byId = (id) => document.getElementById(id);
const counted = (number) => number.toLocaleString("en");

// Narrows the lines by the class menu, the search box and `alsoShown`; then calls `after` with those left.
function filtering(lines, alsoShown, after) {
  const [menu, search] = [byId("class"), byId("search")];
  const classes = [...new Set(lines.map((line) => line.dataset.class))].filter(Boolean);
  classes.sort((a, b) => a.localeCompare(b, undefined, { numeric: true }));
  for (const name of classes) menu.add(new Option(name, name));

  function apply() {
    const sought = search.value.trim().toLowerCase();
    for (const line of lines) {
      const ids = sought ? [...line.querySelectorAll("[data-id]")] : [];
      const isSought = !sought || ids.some((each) => each.dataset.id.toLowerCase().includes(sought));
      const hasClass = menu.selectedIndex < 1 || line.dataset.class === menu.value;
      line.hidden = !(isSought && hasClass && alsoShown(line));
    }
    after(lines.filter((line) => !line.hidden));
  }
  for (const event of ["input", "change"]) document.querySelector("nav").addEventListener(event, apply);
  // After Back, a browser puts the menus as they were without saying so, and only once the page shows.
  addEventListener("pageshow", () => setTimeout(apply));
  apply();
  return apply;
}
