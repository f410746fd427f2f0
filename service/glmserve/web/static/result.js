// The section "Result": one model's refits, command, exports and report.

import { call, send } from "./api.js";
import { curlFor } from "./curl.js";
import { attempt, button, byId, element, latestOnly, prose, words } from "./dom.js";
import { storedKey } from "./key.js";

const nextChecks = latestOnly();
const nextReport = latestOnly();
let shownId, onRefit;

async function showRefits(model, signal) {
  // An imported model lacks its rows, and so has no checks.
  if (!model.dataset_id) return;
  const { diagnostics } = await call("/diagnostics", { json: { model_id: model.model_id }, signal });
  const targets = Object.entries(diagnostics);
  for (const [target, { checks }] of targets) {
    for (const [name, { refit, remedy }] of Object.entries(checks)) {
      if (!refit) continue;
      const apply = button(`Refit for ${words(name)}`, () => onRefit(refit));
      const advice = element("span", {}, targets.length > 1 ? `${target}: ` : "", ...prose(remedy));
      byId("refits").append(element("li", {}, advice, apply));
    }
  }
}

async function showReport() {
  const [frame, link, status] = ["report", "download", "report-status"].map(byId);
  const signal = nextReport();
  const query = byId("bias-variance").checked ? "?bias_variance=true" : "";
  status.textContent = "Drawing the report…";
  try {
    const page = await (await send(`/models/${shownId}/report${query}`, { signal })).text();
    URL.revokeObjectURL(link.href);
    link.href = URL.createObjectURL(new Blob([page], { type: "text/html" }));
    link.download = `${shownId}.html`;
    frame.srcdoc = page;
    frame.hidden = link.hidden = false;
  } finally {
    if (!signal.aborted) status.textContent = "";
  }
}

async function saveExport({ format, suffix }) {
  const download = `${shownId}.${suffix}`;
  const response = await send(`/models/${shownId}/export?format=${format}`);
  const href = URL.createObjectURL(await response.blob());
  element("a", { href, download }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

async function copyCommand() {
  getSelection().selectAllChildren(byId("curl"));
  // Plain HTTP has no `navigator.clipboard`, except on loopback.
  const written = await navigator.clipboard?.writeText(byId("curl").textContent).then(() => true, () => false);
  byId("copy").textContent = written || document.execCommand("copy") ? "Copied" : "Selected: copy it by hand";
  setTimeout(() => (byId("copy").textContent = "Copy curl"), 2000);
}

/** `body` is the request that fitted the model. A stored model's `spec` stands in for it. */
export function showModel(model, body = { dataset_id: model.dataset_id, ...model.spec }) {
  shownId = model.model_id;
  byId("model-id").textContent = shownId;
  byId("curl").textContent = curlFor(body, Boolean(storedKey()));
  byId("command").hidden = !model.dataset_id;
  byId("refits").replaceChildren();
  byId("bias-variance").checked = false;
  byId("report").hidden = byId("download").hidden = true;
  byId("result").hidden = false;
  byId("result-heading").focus({ preventScroll: true });
  byId("result-heading").scrollIntoView();
  attempt("result-error", () => showRefits(model, nextChecks()));
  attempt("result-error", showReport);
}

export function forgetModel(modelId) {
  if (modelId !== shownId) return;
  nextChecks();
  nextReport();
  byId("result").hidden = true;
}

export function startResult(refit) {
  onRefit = refit;
  byId("copy").onclick = copyCommand;
  byId("bias-variance").onchange = () => attempt("result-error", showReport);
  for (const link of byId("downloads").querySelectorAll("button")) {
    link.onclick = () => attempt("result-error", () => saveExport(link.dataset));
  }
  // The frame is as tall as the report, so only the page scrolls.
  const frame = byId("report");
  const sizer = new ResizeObserver(([{ target }]) => {
    requestAnimationFrame(() => (frame.style.height = `${target.offsetHeight + 1}px`));
  });
  frame.onload = () => {
    sizer.disconnect();
    sizer.observe(frame.contentDocument.documentElement);
  };
}
