// The section "Stored models".

import { call, send } from "./api.js";
import { attempt, button, byId, element, latestOnly, words } from "./dom.js";
import { forgetModel, showModel } from "./result.js";

const PAGE_SIZE = 10;
const MOST_TERMS_SHOWN = 12;
const nextSignal = latestOnly();

function rowFor({ model_id: id, target, terms, family, tags, created_at: created }, cursors) {
  const shown = terms.length > MOST_TERMS_SHOWN ? [...terms.slice(0, MOST_TERMS_SHOWN), "…"] : terms;
  const title = `${target.join(", ")} ~ ${shown.join(" + ") || "1"}`;
  const time = new Date(created).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
  const facts = element("div", { className: "soft" }, [words(family), time, ...tags, id].join(" · "));
  const action = (verb, run) =>
    Object.assign(button(verb, () => attempt("stored-error", run)), { ariaLabel: `${verb} ${title}` });
  const open = action("Open", async () => showModel(await call(`/models/${id}`)));
  const remove = action("Delete", async () => {
    if (!confirm(`Delete the model ${title}? This cannot be undone.`)) return;
    await send(`/models/${id}`, { method: "DELETE" });
    forgetModel(id);
    await listModels(cursors);
    byId("stored-heading").focus();
  });
  return element("li", {}, element("div", {}, title, facts), open, remove);
}

/** Shows one page. `cursors` lead to it from the newest. */
export function listModels(cursors = []) {
  return attempt("stored-error", async () => {
    const query = new URLSearchParams({ limit: PAGE_SIZE, ...(cursors.length && { cursor: cursors.at(-1) }) });
    const { items, next_cursor: next } = await call(`/models?${query}`, { signal: nextSignal() });
    const showNewer = () => listModels(cursors.slice(0, -1));
    if (!items.length && cursors.length) return showNewer();
    byId("models").replaceChildren(...items.map((item) => rowFor(item, cursors)));
    byId("no-models").hidden = items.length > 0;
    byId("paging").hidden = !next && !cursors.length;
    Object.assign(byId("newer"), { disabled: !cursors.length, onclick: showNewer });
    Object.assign(byId("older"), { disabled: !next, onclick: () => listModels([...cursors, next]) });
  });
}
