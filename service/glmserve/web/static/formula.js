// Writing a formula from a choice of term for each column.

export const LEAVE_OUT = "Leave out";

const TERMS = {
  Linear: (name) => name,
  Smooth: (name) => `s(${name})`,
  Spline: (name) => `ns(${name}, df = 4)`,
  Polynomial: (name) => `poly(${name}, 3)`,
  Logarithm: (name) => `log(${name})`,
  Factor: (name, type) => (type === "number" ? `factor(${name})` : name),
  "Random effect": (name) => `s(${name}, bs = "re")`,
};

/** By the column's type, the default first. */
export const CHOICES = {
  number: ["Linear", "Smooth", "Spline", "Polynomial", "Logarithm", "Factor"],
  datetime: ["Linear", "Smooth", "Spline", "Polynomial"],
  text: ["Factor", "Random effect"],
  boolean: ["Factor"],
};

function quoted(name) {
  const isPlain = /^[A-Za-z_][\w.]*$/.test(name) && !["and", "or", "not", "in"].includes(name);
  return isPlain ? name : `\`${name.replace(/[`\\]/g, "\\$&")}\``;
}

/** Each of `inputs` has a `name`, a `type` and a `choice`. */
export function formulaFor(target, inputs) {
  const terms = inputs
    .filter(({ choice }) => choice !== LEAVE_OUT)
    .map(({ name, type, choice }) => TERMS[choice](quoted(name), type));
  return `${quoted(target)} ~ ${terms.join(" + ") || "1"}`;
}
