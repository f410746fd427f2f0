// The section "Data": from a file to a dataset.

import { call, send } from "./api.js";
import { attempt, byId, element, latestOnly, prose } from "./dom.js";

const READING_FIELD = /`(encoding|decimal|date_order|date_format|letter_case|missing_values|skip_rows|sheet)`/;
const nextSignal = latestOnly();
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

/** Brings up the field that settles how to read the file, if `message` names one. */
export function offerReading(message) {
  const [, field] = message.match(READING_FIELD) ?? [];
  if (!field) return;
  byId("reading").open = true;
  byId(field).focus();
}

async function upload(file, onDataset) {
  const body = new FormData();
  for (const [name, value] of new FormData(byId("reading-form"))) {
    if (value.trim()) body.append(name, value.trim());
  }
  body.append("data", file);
  onDataset(null);
  byId("reading").hidden = false;
  byId("data-warnings").replaceChildren();
  byId("about-data").textContent = `Reading ${file.name}…`;
  const dataset = await call("/datasets", { method: "POST", body, signal: nextSignal() }).catch((error) => {
    if (error.name !== "AbortError") byId("about-data").textContent = `${file.name} could not be read.`;
    offerReading(error.message);
    throw error;
  });
  const size = `: ${counted(dataset.n_rows, "row")}, ${counted(dataset.columns.length, "column")}`;
  const messages = dataset.warnings.map(({ message }) => message);
  const notes = messages.map((message) => element("li", {}, element("span", {}, ...prose(message))));
  byId("about-data").replaceChildren(element("b", {}, file.name), size);
  byId("data-warnings").replaceChildren(...notes);
  onDataset(dataset);
  offerReading(messages.join(" "));
}

/** `onDataset` gets null as an upload begins, and the dataset once it is stored. */
export function startUploads(onDataset) {
  let current;
  const read = () => attempt("data-error", () => upload(current, onDataset));
  const take = (file) => {
    if (!file) return;
    current = file;
    byId("reading-form").reset();
    byId("reading").open = false;
    read();
  };

  byId("choose").onclick = () => byId("file").click();
  byId("file").onchange = ({ target }) => {
    take(target.files[0]);
    target.value = ""; // so that the same file can be chosen again
  };
  byId("example").onclick = () =>
    attempt("data-error", async () => {
      const response = await send("/assets/page/example.csv");
      take(new File([await response.blob()], "example.csv"));
    });
  byId("reading-form").onsubmit = (event) => {
    event.preventDefault();
    read();
  };
  // The whole page takes a drop, since a near miss would make the browser leave it.
  for (const type of ["dragover", "dragleave", "drop"]) {
    document.addEventListener(type, (event) => {
      if (!event.dataTransfer.types.includes("Files")) return;
      event.preventDefault();
      byId("drop").classList.toggle("over", type === "dragover");
      if (type === "drop") take(event.dataTransfer.files[0]);
    });
  }
}
