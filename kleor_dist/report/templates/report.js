const lines = [...document.querySelectorAll("article")];
const [outcome, order] = [byId("outcome"), byId("order")];
const isJudged = lines.some((line) => line.dataset.wrong !== "none");
outcome.parentNode.hidden = !isJudged;

let sortedBy = "0";
filtering(
  lines,
  (line) => !outcome.value || line.dataset.wrong === outcome.value,
  (shown) => {
    const wrong = shown.filter((line) => line.dataset.wrong === "true").length;
    document.querySelector("output").value =
      `${counted(shown.length)} of ${counted(lines.length)} queries` + (isJudged ? `, ${counted(wrong)} wrong` : "");
    if (sortedBy === order.value) return;
    sortedBy = order.value;
    const sorted = [...lines].sort((a, b) => sortedBy * (a.dataset.boundary - b.dataset.boundary) || 0);
    for (const line of sorted) line.parentNode.append(line);
  },
);
