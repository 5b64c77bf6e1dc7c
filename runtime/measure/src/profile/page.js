// A click on a heading sorts its table.
for (const heading of document.querySelectorAll("th")) {
  heading.addEventListener("click", () => {
    const body = heading.closest("table").tBodies[0];
    const sign = heading.getAttribute("aria-sort") === "descending" ? 1 : -1;
    for (const other of heading.parentNode.children) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    const compare = (a, b) => (a.dataset.value ? a.dataset.value - b.dataset.value : a.textContent.localeCompare(b.textContent));
    const rows = [...body.rows].sort((a, b) => sign * compare(a.cells[heading.cellIndex], b.cells[heading.cellIndex]));
    for (const row of rows) body.append(row);
  });
}
