// Accepting, dismissing and removing, and the notice that says what was done and can undo it.

import { $, button, fill, h } from "./dom.js";
import { call, changed, known, refreshFigures, refreshReview } from "./state.js";

export let isBusy = false;

// `work` gives the notice.
async function act(work) {
  if (isBusy) return;
  isBusy = true;
  changed();
  known.notice = await work().catch(({ message, toml }) => ({ level: "bad", words: message, toml }));
  changed();
  $("notice").focus();
  await refreshFigures();
  await refreshReview();
  isBusy = false;
  changed();
}

const mark = (method, ids) => Promise.all(ids.map((id) => call(method, `dismissed/${id}`)));

export const accept = (cut, to) => act(async () => {
  await call("POST", `proposals/${cut.id}`, { to });
  const holds = known.figures?.dry_run ? "will hold once DRY_RUN is off" : "holds from the next request";
  return { level: "good", words: `Accepted. The rule is in the rules file, and ${holds}.`, undo: () => remove(cut) };
});

// A rule that was written by hand is never proposed again, so its text is shown once more.
export const remove = ({ id, toml }) => act(async () => {
  await call("DELETE", `rules/${id}`);
  return { words: "The rule is removed.", toml };
});

export const dismiss = (ids) => act(async () => {
  await mark("PUT", ids);
  return { words: "Dismissed, until Sors starts again.", undo: () => restore(ids) };
});

export const restore = (ids) => act(async () => {
  await mark("DELETE", ids);
  return { words: "It is proposed again." };
});

export function showNotice() {
  const { level = "", words, undo, toml } = known.notice ?? {};
  fill("notice", words && h("div", { class: `banner ${level}` },
    h("span", {}, words), undo && button("Undo", undo, { off: isBusy }), toml && h("pre", {}, toml)));
}
