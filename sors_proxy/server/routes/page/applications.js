// Each application's gain, and its next step.

import { fill, h, note, title } from "./dom.js";
import { hasToken, known } from "./state.js";
import { count, several, times } from "./words.js";

export const reviewLink = (name, cut) => `#${new URLSearchParams({ review: name, ...cut && { cut } })}`;

// All that is known of it: its counts, and what the review makes of its held requests. Either may be missing.
export function application(name) {
  const own = (list = []) => list.filter((one) => one.application === name);
  return {
    name,
    counted: known.figures?.applications.find((one) => one.name === name),
    reviewed: known.review?.applications.find((one) => one.name === name),
    proposals: own(known.review?.proposals),
    rules: own(known.review?.rules),
  };
}

function tile(label, gain, source, kind = "") {
  const unit = gain <= 0.98 ? "more prefill" : gain < 1.02 ? "no gain" : "less prefill";
  const value = !gain ? "–" : gain <= 0.98 ? `${Math.round(100 / gain - 100)}%` : times(gain);
  return h("div", { class: `tile ${kind}` }, h("span", { class: "label" }, label),
    h("span", {}, h("strong", {}, value), gain && ` ${unit}`), h("span", { class: "note" }, source));
}

export function gainTiles({ counted, reviewed, proposals, rules }) {
  const gain = counted?.gain, isDry = known.figures?.dry_run, modelled = reviewed?.gain;
  const source = gain?.counted_by_engine === "with_sors" ? "engine's count" : "estimated";
  const now = isDry ? "Would give" : !rules.length ? "Now" : "Measured";
  const replayed = reviewed && `modelled on ${several(reviewed.requests, "request")}`;
  return h("div", { class: "tiles" },
    rules.length && modelled && (modelled.promised
      ? tile("Promised", modelled.promised, "when you accepted", "promised")
      : tile("With its rules", modelled.accepted, replayed, "promised")),
    known.figures && tile(now, gain?.times_less_prefill, gain ? `${source}, ${several(gain.answered, "answer")}` : "waiting for requests", "measured"),
    proposals.length && tile("With the proposals", modelled.proposed, replayed, "offer"));
}

function nextStep({ counted, reviewed, proposals }) {
  if (counted?.needs_attention) return counted.next_step;
  if (proposals.length) return "";
  if (reviewed) return reviewed.remarks.join(" ");
  if (!known.review) return !counted.gain && counted.next_step; // how to get the review is said once, below
  return counted.id && "Too few different texts to tell yet. Use it in two or three conversations.";
}

function entry(one) {
  const { name, counted, reviewed, proposals, rules } = one, step = nextStep(one);
  const facts = [
    several(counted?.requests ?? reviewed.requests, "request"),
    counted?.mean_prompt_chars && `${count(counted.mean_prompt_chars)} chars each`,
    rules.length && several(rules.length, "rule"),
    counted?.recent_requests === 0 && "none lately",
  ];
  const label = proposals.length ? `Review ${several(proposals.length, "proposal")}` : "Open";
  return h("li", { class: "application", "data-key": name },
    h("div", {}, h("h3", {}, name), note(facts.filter(Boolean).join(" · "))),
    gainTiles(one),
    (proposals.length || rules.length) && h("a", { class: `button ${proposals.length ? "primary" : ""}`, href: reviewLink(name) }, label),
    step && h("p", { class: `step ${counted?.needs_attention ? "attention" : ""}` }, step));
}

function firstSteps() {
  const base = new URL("..", location.href).href.replace(/\/$/, ""), isOllama = known.figures?.engine === "ollama";
  return h("ol", { class: "steps" },
    h("li", {}, "Point your client at Sors in place of the engine: ", h("code", {}, isOllama ? `OLLAMA_HOST=${base}` : `${base}/v1`)),
    h("li", {}, "Use it in two or three conversations, so that Sors sees what changes."),
    h("li", {}, "Each application appears here, with the moves that would save prefill."));
}

export function showApplications() {
  const names = new Set([
    ...known.review?.proposals.map((one) => one.application) ?? [],
    // It takes a second request to tell where a first belongs, so one alone among the others is no news.
    ...(known.figures ?? known.review)?.applications.filter((one) => one.id !== "" || one.requests > 1).map((one) => one.name) ?? [],
  ]);
  const isAwaited = hasToken() && !known.review && !known.denial;
  fill("applications", title("Applications", isAwaited && " · working out proposals…"), names.size ? h("ul", {}, [...names].map(application).map(entry)) : firstSteps());
}
