// Building the page. A string always becomes text, never markup.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export const button = (text, onclick) => element("button", { type: "button", onclick }, text);

export const words = (code) => code.replaceAll("_", " ");

/** The pieces of a server's message, with each word in backticks as code. */
export const prose = (text) => text.split(/`(\w+)`/).map((part, at) => (at % 2 ? element("code", {}, part) : part));

/** Runs `action`, and shows its failure in the element with the ID `place`. */
export async function attempt(place, action) {
  byId(place).textContent = "";
  try {
    await action();
  } catch (error) {
    if (error.name === "AbortError") return;
    byId(place).textContent = error.message;
    byId(place).scrollIntoView({ block: "nearest" });
  }
}

/** Makes a function that gives a new signal and aborts the one before, so a slow reply cannot replace a later one. */
export function latestOnly() {
  let controller;
  return () => {
    controller?.abort();
    controller = new AbortController();
    return controller.signal;
  };
}
