// The rules that are in force, with their hits and misses.

import { isBusy, remove } from "./actions.js";
import { reviewLink } from "./applications.js";
import { button, h, note, title } from "./dom.js";
import { known } from "./state.js";
import { PLACES, count, oneLine, several } from "./words.js";

function replacement({ replacement: id }) {
  const proposal = known.review.proposals.find(({ cuts }) => cuts.some((cut) => cut.id === id));
  return h("p", { class: "step attention" }, "It has stopped matching: its client's prompt has changed. ",
    proposal ? h("a", { href: reviewLink(proposal.application, id) }, "Review its replacement") : "Nothing is proposed in its place yet.");
}

function entry(rule) {
  const { hits = 0, misses = 0, stopped } = known.figures?.rules[rule.name] ?? rule;
  const [start, end] = rule.anchors.map((anchor) => oneLine(anchor, 40));
  return h("li", { class: "rule", "data-key": rule.id },
    h("details", {},
      h("summary", {}, h("code", {}, `${start} … ${end}`.trim()), rule.to ? ` → ${PLACES[rule.to]}` : " Documents are reordered"),
      h("pre", {}, rule.toml)),
    h("span", { class: "hits" }, `${several(hits, "hit")} · ${count(misses)} ${misses === 1 ? "miss" : "misses"}`),
    button("Remove", () => remove(rule), { off: isBusy, "aria-label": `Remove ${rule.name}` }),
    note(rule.name),
    stopped && replacement(rule));
}

export const rulesCard = (rules) => rules.length && [title("Rules in force"), h("ul", {}, rules.map(entry))];
