// Joins the sections, and runs one fit at a time.

import { runJob } from "./api.js";
import { attempt, byId } from "./dom.js";
import { showColumns, startForm } from "./form.js";
import { showModel, startResult } from "./result.js";
import { listModels } from "./stored.js";
import { offerReading, startUploads } from "./upload.js";

async function fit(body) {
  if (!byId("working").hidden) return;
  const origin = document.activeElement;
  const controller = new AbortController();
  byId("cancel").onclick = () => controller.abort();
  byId("progress").value = 0;
  byId("working").hidden = false;
  byId("cancel").focus();
  try {
    const model = await runJob("/fit", body, controller.signal, (share) => (byId("progress").value = share));
    showModel(model, body);
  } catch (error) {
    origin.focus();
    offerReading(error.message);
    throw error;
  } finally {
    byId("working").hidden = true;
    listModels(); // even after a cancel, which may have come too late
  }
}

startUploads((dataset) => {
  showColumns(dataset);
  if (dataset) listModels(); // the upload may have brought the key that the list lacked
});
startForm((body) => attempt("model-error", () => fit(body)));
startResult((body) => attempt("result-error", () => fit(body)));
listModels();
