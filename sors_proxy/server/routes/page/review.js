// One application's review: its proposals, and the reader's choices about the one that is open.

import { accept, dismiss, isBusy, restore } from "./actions.js";
import { application, gainTiles } from "./applications.js";
import { compare, dropComparison, isComparing, showComparison } from "./compare.js";
import { $, button, fill, h, note, title } from "./dom.js";
import { showPrompt } from "./prompt.js";
import { rulesCard } from "./rules.js";
import { watchSelection } from "./selection.js";
import { call, changed, known } from "./state.js";
import { PLACES, count, oneLine, several, times } from "./words.js";

// The open proposal. New traffic does not change it under the reader's eyes; a change of the rules does.
let open = null;

const standing = () => JSON.stringify([known.review.rules.map((rule) => rule.id), known.review.dismissed]);

function begin(proposal, cut = proposal.cuts[0]) {
  open = { offered: proposal.cuts, own: null, standing: standing(), preview: null };
  choose(cut);
}

export function leaveReview() {
  open = null;
  dropComparison();
}

// Each answer is dropped if the reader has moved on.
function choose(cut, to = cut.to) {
  const choice = { cut, to, saving: to === cut.to ? cut.saving : null }, mine = open;
  Object.assign(open, { choice, error: "" });
  dropComparison();
  look(cut.requests.includes(open.preview?.request) && cut === open.shown?.cut ? open.preview.request : undefined);
  if (choice.saving) return;
  call("GET", `proposals/${cut.id}/saving?to=${to}`)
    .then(({ saving }) => { choice.saving = saving; }, (error) => { if (mine.choice === choice) mine.error = error.message; })
    .then(changed);
}

async function look(request) {
  const mine = open, { choice } = mine, { cut, to } = choice;
  const path = mine.path = `proposals/${cut.id}?${new URLSearchParams({ ...to && { to }, ...request && { request } })}`;
  const found = await call("GET", path).then((preview) => ({ preview, shown: choice }), (error) => ({ error: error.message }));
  if (mine.path === path && mine.choice === choice) Object.assign(mine, found);
  changed();
}

async function select() {
  const mine = open, { selected, preview } = mine;
  if (!selected || mine.isSelecting) return;
  Object.assign(mine, { isSelecting: true, error: "" });
  changed();
  try {
    mine.own = await call("POST", "selections", { request: preview.request, ...selected });
    if (mine === open) choose(mine.own);
  } catch (error) {
    mine.error = error.message;
  }
  mine.isSelecting = false;
  changed();
}

watchSelection((selected) => {
  if (!open || JSON.stringify(selected) === JSON.stringify(open.selected ?? null)) return;
  open.selected = selected;
  changed();
}, select);

function options(legend, items) {
  return h("fieldset", {}, h("legend", {}, legend), h("div", { class: "options" }, items.map(([label, checked, onchange]) =>
    h("label", {}, h("input", { type: "radio", name: legend, checked, onchange: () => { onchange(); changed(); } }), h("span", {}, label)))));
}

const excerpt = ({ opening, size }) => [h("code", {}, oneLine(opening, 22)), " ", h("span", { class: "note" }, `${count(size)} chars`)];
const doubtCount = ({ doubts }) => doubts.length && h("span", { class: "pill warn" }, several(doubts.length, "doubt"));

function choices({ offered, own, choice, shown, preview }, { proposals, reviewed }) {
  // With much traffic, a single saving is worked out on a part of it, so it does not meet the application's figure.
  const isExcerpt = Math.abs(proposals[0].cuts[0].saving.with / reviewed.gain.proposed - 1) > 0.03;
  const { cut, to, saving } = choice, cuts = [...offered, ...own ? [own] : []];
  const named = (one) => [one === own && "Your selection: ", excerpt(one), " ", doubtCount(one)];
  const place = (name) => [PLACES[name], name === to, () => choose(cut, name)];
  return [
    h("div", { class: "pickers" },
      options(to ? "What moves" : "What is reordered", cuts.map((one) => [named(one), one === cut, () => choose(one)])),
      to && options("Where to", Object.keys(PLACES).map(place))),
    h("div", { id: "saving", "aria-live": "polite" }, h("span", { class: "label" }, isExcerpt ? "Saving, on an excerpt" : "Saving, modelled"), !saving ? note("Working it out…") : [
      h("span", { class: saving.with > saving.without ? "" : "none" }, h("strong", {}, times(saving.with)), " less prefill"),
      note(`${times(saving.without)} without this one.`, proposals.length > 1 && " Both count on the other proposals.",
        isExcerpt && ` All held requests give ${times(reviewed.gain.proposed)} at best.`),
    ]),
    h("p", { id: "role", class: to === "system" ? "" : "changes" }, shown === choice ? preview.note : cut.note),
  ];
}

function stepper({ choice: { cut }, preview }) {
  const requests = [...cut.requests].sort((a, b) => a - b), at = requests.indexOf(preview?.request);
  const step = (label, by) => button(label, () => look(requests.at((at + by) % requests.length)), { off: requests.length < 2 });
  return [
    note(cut.to && "To move other text, select it in the system message."),
    h("span", {}, at >= 0 && `Request ${at + 1} of ${requests.length}`),
    step("‹ Previous", -1), step("Next ›", 1),
  ];
}

function actions({ offered, choice, shown, selected, isSelecting, error }) {
  const { cut, to } = choice, off = isBusy || shown !== choice; // nothing is accepted unseen
  const label = isSelecting ? "Finding its edges…" : `Move the ${several(selected?.end - selected?.start, "selected character")} instead`;
  return [
    h("div", { class: "buttons", "data-key": offered[0].id },
      button("Accept", () => accept(cut, to), { class: "primary", off }),
      button("Compare answers", () => compare(cut, to), { off: off || isComparing() }),
      button("Dismiss", () => dismiss(offered.map((one) => one.id)), { off: isBusy }),
      (selected || isSelecting) && button(label, select, { id: "use-selection", off: isSelecting })),
    h("div", { role: "alert" }, error && h("p", { class: "banner bad" }, error)),
  ];
}

function tab(proposal, index) {
  const [first] = proposal.cuts, isOpen = proposal.cuts.some(({ id }) => open.offered.some((one) => one.id === id));
  const label = [h("span", { class: "number" }, `${index + 1}`), first.to ? "Move " : "Reorder ", excerpt(first)];
  return button(label, () => { begin(proposal); changed(); }, { "aria-current": isOpen });
}

function remarks({ reviewed, counted, proposals, rules }) {
  const lines = [counted?.needs_attention && counted.next_step, ...reviewed?.remarks ?? ["Sors holds no request of this application yet."]];
  const { dismissed } = known.review, said = lines.filter(Boolean);
  return (!proposals.length || said.length || dismissed.length) && [
    title(proposals.length ? "Also" : "Nothing is left to review"),
    said.map((line) => h("p", {}, line)),
    !proposals.length && rules.length && !counted?.gain && h("p", {}, "Use your client again, and the measured gain appears above."),
    dismissed.length && button("Bring back all that was dismissed", () => restore(dismissed), { off: isBusy }),
  ];
}

export function showReview(name, wanted) {
  const one = application(name), { proposals } = one;
  if (open && (open.standing !== standing() || !proposals.length)) leaveReview();
  if (!open && proposals.length) {
    const named = proposals.find(({ cuts }) => cuts.some(({ id }) => id === wanted));
    begin(named ?? proposals[0], named?.cuts.find(({ id }) => id === wanted));
  }
  fill("review-head", h("div", {}, h("a", { href: "#" }, "‹ All applications"), h("h2", {}, name)), gainTiles(one));
  fill("proposals", open && proposals.map(tab));
  fill("remarks", remarks(one));
  fill("own-rules", rulesCard(one.rules));
  Object.assign($("proposal"), { hidden: !open, ariaBusy: isBusy });
  showPrompt(open?.preview ?? null, open?.shown?.to);
  if (!open) return;
  fill("choices", choices(open, one));
  fill("stepper", stepper(open));
  showComparison();
  fill("actions", actions(open));
}
