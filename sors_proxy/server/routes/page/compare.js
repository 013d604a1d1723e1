// Sends a few held requests to the engine as they came and as they would go, and shows the answers side by side.

import { $, button, fill, h, note, secretForm, title } from "./dom.js";
import { call, changed } from "./state.js";
import { count, duration } from "./words.js";

const REQUESTS = 3;
const SIDES = ["As it came", "As it would go"];

let run = null;
let key = ""; // the engine's. It is kept nowhere but here

export const isComparing = () => run?.state === "running";

export function dropComparison() {
  run?.abort.abort();
  run = null;
}

export async function compare(cut, to) {
  dropComparison();
  const requests = [...cut.requests].sort((a, b) => a - b).slice(-REQUESTS), salt = Math.random().toString(36).slice(2);
  const mine = run = { cut, to, requests, answers: [[], []], state: "running", abort: new AbortController() };
  changed();
  $("comparison").scrollIntoView({ block: "center" });
  try {
    // One side at a time, each in a cache of its own, as real traffic would be.
    for (const [side, answers] of mine.answers.entries()) {
      for (const request of requests) {
        const path = `proposals/${cut.id}/answer?${new URLSearchParams({ request, ...to && { to } })}`;
        const answer = await call("POST", path, { laid_out: side === 1, key, cache_salt: `${salt}-${side}` }, mine.abort.signal);
        if (answer.needs_key) return void (mine.state = "locked");
        answers.push(answer);
        changed();
      }
    }
    mine.state = "done";
  } catch (error) {
    Object.assign(mine, mine.abort.signal.aborted ? { state: "cancelled" } : { state: "failed", error: error.message });
  } finally {
    changed();
  }
}

// Where a tool is called, the words around the call do not count, as in `sors verify`.
function likeness(one, other) {
  if (one.refusal || other.refusal) return ["bad", "Refused"];
  if (one.calls.length || other.calls.length) {
    return `${one.calls}` === `${other.calls}` ? ["good", "Same tool call"] : ["warn", "Different tool calls"];
  }
  if (!one.text && !other.text) return ["", "Both empty"];
  return one.text === other.text ? ["good", "Same answer"] : ["warn", "Different words"];
}

function answerNode(answer, side) {
  if (!answer) return h("div", { class: "answer" }, h("h4", {}, SIDES[side]), note(isComparing() ? "Waiting…" : "Not sent."));
  const { text, calls, refusal, prompt_tokens: prompt, cached_tokens: cached, first_token_seconds: seconds } = answer;
  const facts = [
    prompt && (cached === null ? `${count(prompt)} tokens, cached ones not reported` : `${count(cached)} of ${count(prompt)} tokens cached`),
    seconds && `first token in ${duration(seconds)}`,
  ];
  return h("div", { class: "answer" }, h("h4", {}, SIDES[side]),
    h("p", { class: refusal ? "refusal" : "said" }, refusal || text || (!calls.length && "(nothing)")),
    calls.map((one) => h("pre", {}, one)), note(facts.filter(Boolean).join(" · ")));
}

function pair(_, index) {
  const answers = run.answers.map((side) => side[index]), [level, words] = answers.every(Boolean) ? likeness(...answers) : [];
  return h("div", { class: "pair" },
    h("h3", {}, `Sample ${index + 1} `, words && h("span", { class: `pill ${level}` }, words)), answers.map(answerNode));
}

export function showComparison() {
  if (!run) return fill("comparison");
  const { state, cut, to, requests, answers, error } = run, done = answers.flat().length, all = 2 * requests.length;
  if (state === "locked") {
    return fill("comparison", title("The engine asks for a key"),
      note(key ? "It has refused that key. " : "Sors holds none of your clients' keys. ", "This one is used for comparing, and not stored."),
      secretForm("The engine's API key", "Compare", (given) => { key = given; compare(cut, to); }));
  }
  fill("comparison",
    h("div", { class: "progress" }, title("Answers"), h("progress", { value: done, max: all, "aria-label": "Answers received" }),
      h("span", { role: "status" }, `${state === "cancelled" ? "Cancelled at " : ""}${done} of ${all}`),
      isComparing() && button("Cancel", () => run.abort.abort())),
    error && h("p", { class: "banner bad" }, error),
    requests.map(pair),
    note("At temperature 0, under your rules and this one, without the other proposals. The first sample of each side fills the cache. " +
      "Any change can shift a model's words, so read for meaning."));
}
