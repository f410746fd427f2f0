// The section "Model": from a dataset's columns to the body of a fit.

import { byId, element } from "./dom.js";
import { CHOICES, LEAVE_OUT, formulaFor } from "./formula.js";

const ROLES = ["target", "exposure", "weights"];
// In a wider table every column starts left out.
const MOST_CHOSEN = 30;
const LIKE_AN_ID = /(^|[_ .])id$/i;
let datasetId;
let rows = [];

const options = (names) => names.map((name) => new Option(name, name));

function rowFor({ name, type }, index, columns) {
  const select = element("select", { id: `term-${index}` }, ...options([...CHOICES[type], LEAVE_OUT]));
  if (columns.length > MOST_CHOSEN || LIKE_AN_ID.test(name)) select.value = LEAVE_OUT;
  const label = element("label", { htmlFor: select.id }, name);
  const role = element("b");
  const item = element("li", {}, label, element("span", { className: "soft" }, type), select, role);
  return { name, type, select, role, item };
}

function writeFormula() {
  for (const { name, select, role } of rows) {
    role.textContent = ROLES.find((id) => byId(id).value === name) ?? "";
    role.hidden = !role.textContent;
    select.hidden = !role.hidden;
  }
  const inputs = rows.filter(({ role }) => role.hidden).map((row) => ({ ...row, choice: row.select.value }));
  byId("formula").value = formulaFor(byId("target").value, inputs);
}

export function showColumns(dataset) {
  byId("model").hidden = !dataset;
  byId("model-error").textContent = "";
  if (!dataset) return;
  datasetId = dataset.dataset_id;
  rows = dataset.columns.map(rowFor);
  const names = rows.map(({ name }) => name);
  const numbers = rows.filter(({ type }) => type === "number").map(({ name }) => name);
  byId("columns").replaceChildren(...rows.map(({ item }) => item));
  byId("target").replaceChildren(...options(names));
  byId("target").value = numbers.at(-1) ?? names.at(-1);
  byId("family").value = numbers.length ? "gaussian" : "binomial";
  for (const id of ["exposure", "weights"]) byId(id).replaceChildren(new Option("None", ""), ...options(numbers));
  writeFormula();
}

export function startForm(onFit) {
  for (const id of [...ROLES, "columns"]) byId(id).onchange = writeFormula;
  byId("model-form").onsubmit = (event) => {
    event.preventDefault();
    const given = ["formula", "family", "exposure", "weights"].filter((id) => byId(id).value);
    onFit({ dataset_id: datasetId, ...Object.fromEntries(given.map((id) => [id, byId(id).value])) });
  };
}
