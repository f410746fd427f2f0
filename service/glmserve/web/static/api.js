// Calling the service. A refusal is thrown as an error whose message is the server's `detail`.

import { askForKey, storedKey } from "./key.js";

const POLL_MILLISECONDS = 150;
// The service's address, with any path prefix. This file lies two folders below it.
export const ROOT = new URL("../..", import.meta.url).href.slice(0, -1);

// A header holds bytes, and the server compares them with the key's UTF-8.
const asBytes = (text) => String.fromCharCode(...new TextEncoder().encode(text));

/** Takes the options of `fetch`, and `json` for a body to post. */
export async function send(path, options = {}) {
  const { json, ...request } = options;
  const key = storedKey();
  const headers = { ...request.headers };
  if (key) headers.Authorization = `Bearer ${asBytes(key)}`;
  if (json) {
    headers["Content-Type"] = "application/json";
    Object.assign(request, { method: "POST", body: JSON.stringify(json) });
  }
  const response = await fetch(ROOT + path, { ...request, headers }).catch((error) => {
    throw error.name === "AbortError" ? error : new Error("The request did not reach the server. Is it running?");
  });
  if (response.ok) return response;
  const problem = await response.json().catch(() => ({}));
  if (response.status === 401) {
    const hasNewKey = storedKey() && storedKey() !== key;
    if (hasNewKey || (await askForKey())) return send(path, options);
  }
  throw new Error(problem.detail ?? `The server answered with the status ${response.status}.`);
}

export const call = async (path, options) => (await send(path, options)).json();

/** Posts `json` as a job and gives its result. Aborting `signal` cancels it. Either way its record is deleted. */
export async function runJob(path, json, signal, onProgress) {
  // The post itself is never aborted: without its reply there would be no job to cancel.
  let job = await call(path, { json, headers: { Prefer: "respond-async" } });
  const address = `/jobs/${job.job_id}`;
  try {
    while (["queued", "running"].includes(job.status)) {
      onProgress(job.progress);
      await new Promise((resolve) => setTimeout(resolve, POLL_MILLISECONDS));
      if (signal.aborted) await send(address, { method: "DELETE" });
      signal.throwIfAborted();
      job = await call(address);
    }
  } finally {
    // A job that is left behind expires by itself.
    await send(address, { method: "DELETE" }).catch(() => {});
  }
  if (job.status !== "succeeded") throw new Error(job.error?.detail ?? "The job was cancelled.");
  return job.result;
}
