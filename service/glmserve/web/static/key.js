// The API key, which lasts as long as the tab.

import { byId } from "./dom.js";

const ITEM = "glmserve-api-key";
let asking = null;

export const storedKey = () => sessionStorage.getItem(ITEM);

/** Resolves to whether a key was given. Requests that are refused together share one question. */
export function askForKey() {
  asking ??= new Promise((resolve) => {
    const dialog = byId("key-dialog");
    byId("key-error").textContent = storedKey() ? "The server refused that key." : "";
    sessionStorage.removeItem(ITEM);
    dialog.returnValue = "";
    dialog.onclose = () => {
      const given = dialog.returnValue === "use";
      if (given) sessionStorage.setItem(ITEM, byId("key").value.trim());
      byId("key").value = "";
      asking = null;
      resolve(given);
    };
    dialog.showModal();
  });
  return asking;
}
