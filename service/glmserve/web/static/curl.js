// A fit as a command for a POSIX shell.

import { ROOT } from "./api.js";

const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;

export function curlFor(body, needsKey) {
  return [
    `curl -s ${quoted(`${ROOT}/fit`)}`,
    ...(needsKey ? ['-H "Authorization: Bearer $GLMSERVE_API_KEY"'] : []),
    "-H 'Content-Type: application/json'",
    `-d ${quoted(JSON.stringify(body))}`,
  ].join(" \\\n  ");
}
