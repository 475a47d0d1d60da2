// Filtering and sorting the ranking's table in report.html.
const ranking = document.querySelector("#ranking");
const tableBody = ranking.querySelector("tbody");
const rows = [...tableBody.rows];
const headings = [...ranking.querySelectorAll("th")];
const setting = ranking.querySelector("select");
const search = ranking.querySelector("input");

function filterRows() {
  const words = search.value.toLowerCase().split(/\s+/);
  for (const row of rows) {
    const text = row.textContent.toLowerCase();
    const inSetting = !setting.value || row.dataset.setting === setting.value;
    row.hidden = !(inSetting && words.every(word => text.includes(word)));
  }
  const shown = rows.filter(row => !row.hidden).length;
  ranking.querySelector("output").value = `${shown} of ${rows.length} cells`;
}

function sortBy(heading, column) {
  const isNumeric = heading.classList.contains("number");
  // The first click puts texts and places in ascending order, and the highest measures first. The next reverses it.
  const ascendsAtFirst = !isNumeric || column === 0;
  const ascends = heading.ariaSort ? heading.ariaSort === "descending" : ascendsAtFirst;
  for (const other of headings) other.ariaSort = null;
  heading.ariaSort = ascends ? "ascending" : "descending";

  const valueOf = row => isNumeric ? row.cells[column].dataset.value : row.cells[column].textContent;
  function compare(row, other) {
    const value = valueOf(row);
    const otherValue = valueOf(other);
    // Rows with no value go last, whichever way the column is sorted.
    if (value === "" || otherValue === "") return Number(value === "") - Number(otherValue === "");
    const order = isNumeric ? value - otherValue : value.localeCompare(otherValue);
    return ascends ? order : -order;
  }
  tableBody.append(...[...rows].sort(compare));
  // The settings are mixed now, so the lines between them go.
  for (const row of rows) row.classList.remove("first");
}

setting.onchange = filterRows;
search.oninput = filterRows;
headings.forEach((heading, column) => heading.addEventListener("click", () => sortBy(heading, column)));
filterRows();
