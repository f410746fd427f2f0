// Fits a line to a curve, mends it with the diagnostics' refit, and predicts. The argument is the server's URL.
import createClient from "openapi-fetch";
import type { components, paths } from "./glmserve.js";

type Schemas = components["schemas"];

const client = createClient<paths>({ baseUrl: process.argv[2] });

// A call that can run in the background may answer with a job, so each reply is narrowed by one of its fields.
async function fit(body: Schemas["FitRequest"]): Promise<Schemas["Model"]> {
  const { data, error } = await client.POST("/fit", { body });
  if (!data || !("fits" in data)) throw new Error(error?.detail);
  return data;
}

async function linearity(model_id: string): Promise<Schemas["Check"]> {
  const { data, error } = await client.POST("/diagnostics", { body: { model_id } });
  if (!data || !("diagnostics" in data)) throw new Error(error?.detail);
  return data.diagnostics.y.checks.linearity;
}

async function predict(model_id: string, x: number): Promise<Schemas["TargetPredictions"]> {
  const { data, error } = await client.POST("/predict", { body: { model_id, data: [{ x }], interval: "confidence" } });
  if (typeof data !== "object" || !("predictions" in data)) throw new Error(error?.detail);
  return data.predictions.y;
}

const x = Array.from({ length: 200 }, (_, row) => row / 50);
const y = x.map((value, row) => value ** 2 + 0.2 * Math.sin(row ** 2));

const line = await fit({ data: { x, y }, target: "y", basis: [{ type: "linear", inputs: ["x"] }] });
const before = await linearity(line.model_id);
if (!before.refit) throw new Error(before.message);
const curve = await fit(before.refit);
const after = await linearity(curve.model_id);
const { mean, lower, upper } = await predict(curve.model_id, 3);

// @ts-expect-error: there is no such family
const refused = await client.POST("/fit", { body: { data: { x, y }, target: "y", family: "normal-ish" } });
// @ts-expect-error: a polynomial needs a degree
const incomplete: Schemas["BasisSpec"] = { type: "polynomial", inputs: ["x"] };
// @ts-expect-error: an aliased weight's estimate is null
const slope: number = line.fits.y.coefficients[1].estimate;

const verdicts = [before.verdict, after.verdict];
console.log(JSON.stringify({ slope, verdicts, mean, lower, upper, refusal: refused.error?.status }));
