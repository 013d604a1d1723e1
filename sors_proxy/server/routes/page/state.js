// What the page knows of Sors, and the calls that keep it fresh.

// Together these bring any trouble to the page within ten seconds. /health itself waits four for the engine.
const PAUSE = 2000, TIMEOUT = 5000;
// Proposals cost Sors a process, so they are asked for only after a change, and with rests between.
const REST = 3000, REST_PER_WORK = 4;

export const known = {
  figures: null, health: null, answeredAt: null, isSilent: false,
  review: null, // the proposals, applications and rules
  denial: null, // why there is no review
  notice: null, // what the last action did
};

let listener = () => {};
export const onChange = (show) => { listener = show; };
export const changed = () => listener();

// For this tab only. Never a cookie, which would go to the engine with other requests.
export const hasToken = () => Boolean(sessionStorage.getItem("sors-token"));
export function useToken(token) {
  sessionStorage.setItem("sors-token", token);
  known.denial = null;
  changed();
  return refreshReview();
}

export async function call(method, path, body, signal) {
  let response;
  try {
    const headers = { Authorization: `Bearer ${sessionStorage.getItem("sors-token") ?? ""}` };
    response = await fetch(path, { method, headers, body: body && JSON.stringify(body), signal });
  } catch (error) {
    throw signal?.aborted ? error : new Error("Sors did not answer.");
  }
  const answer = await response.json().catch(() => ({}));
  if (response.ok) return answer;
  const { message = `Sors answered ${response.status}.`, code } = answer.error ?? {};
  throw Object.assign(new Error(message), { code, toml: answer.toml });
}

const basis = () => JSON.stringify([known.figures?.gain.since_start?.answered, Object.keys(known.figures?.rules ?? {})]);
let asked = 0, reviewedOn = null, restUntil = 0;

export async function refreshReview() {
  const number = ++asked, began = Date.now();
  [reviewedOn, restUntil] = [basis(), Infinity];
  const found = await call("GET", "proposals").then((review) => ({ review, denial: null }), (denial) => ({ denial }));
  if (number !== asked) return;
  restUntil = Date.now() + Math.max(REST, REST_PER_WORK * (Date.now() - began));
  if (["invalid_admin_token", "review_off"].includes(found.denial?.code)) found.review = null;
  else if (found.denial) reviewedOn = null;
  Object.assign(known, found);
  changed();
}

const read = (path) => fetch(path, { signal: AbortSignal.timeout(TIMEOUT) }).then((r) => r.json()).catch(() => null);

export async function refreshFigures() {
  const figures = await read("../metrics/json"), areOff = figures?.error?.code === "metrics_disabled";
  known.isSilent = !figures?.gain && !areOff;
  if (figures?.gain) Object.assign(known, { figures, answeredAt: new Date() });
  if (known.isSilent || areOff) reviewedOn = null; // it may come back as another process, with nothing held
  changed();
}

export function keepFresh() {
  const repeat = async (step) => {
    try { await step(); } finally { setTimeout(repeat, PAUSE, step); }
  };
  repeat(async () => {
    await refreshFigures();
    if (!known.isSilent && !document.hidden && Date.now() > restUntil && basis() !== reviewedOn) refreshReview();
  });
  repeat(async () => {
    known.health = await read("../health");
    changed();
  });
}
