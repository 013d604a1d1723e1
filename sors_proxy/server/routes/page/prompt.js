// A request as it came, with the block marked, beside the same request as it would go.

import { $, h } from "./dom.js";
import { count, several } from "./words.js";

const MESSAGE_BREAK = "\n\n\x01\n\n"; // joins system messages in a preview's text
const CONTEXT = 140, LEAST_FOLDED = 160; // characters
const ROLES = { system: "System", tools: "Tools", user: "User", assistant: "Assistant", tool: "Tool result" };

// Sors counts code points, and JavaScript UTF-16 units.
const inUnits = (text, span) => span && span.map((at) => [...text].slice(0, at).join("").length);
const whole = (text, at) => /[\udc00-\udfff]/.test(text[at] ?? "") ? at + 1 : at;

function fold(label, unfolded) {
  const node = h("button", { type: "button", class: "fold", contenteditable: "false" }, label);
  node.onclick = () => {
    const message = node.closest(".text") ?? node.parentNode;
    node.replaceWith(...unfolded());
    if (!message.isContentEditable) message.tabIndex = -1;
    message.focus({ preventScroll: true });
  };
  return node;
}

// The text from `start` to `end`, with its middle folded. Each piece knows its place, for a selection.
function stretch({ text, base }, start, end, marks) {
  const piece = (a, b) => h(marks.tag ?? "span", { "data-at": base + a, class: marks.kind }, text.slice(a, b));
  const context = marks.tag ? 4 * CONTEXT : CONTEXT;
  if (end - start < 2 * context + LEAST_FOLDED) return piece(start, end);
  const gap = (from, back) => {
    const near = back ? text.slice(from - context / 2, from) : text.slice(from, from + context / 2);
    const found = ["\n", " "].map((mark) => back ? near.lastIndexOf(mark) : near.indexOf(mark)).find((at) => at >= 0);
    return whole(text, found === undefined ? from : from - (back ? context / 2 : 0) + found + 1);
  };
  const [a, b] = [gap(start + context, true), gap(end - context, false)];
  return [piece(start, a), fold(`${count(b - a)} ${marks.tag ? "more" : "unchanged"} characters`, () => [piece(a, b)]), piece(b, end)];
}

// Beside the words that it is about, a doubt need not quote them.
const doubtNode = ({ words, about }) => h("span", { class: "doubt", contenteditable: "false" },
  h("strong", {}, "Doubt: "), about ? words.split(' See "')[0] : words);

function body(message) {
  const { text, block, tag, doubts = [] } = message;
  const lineEnd = (at) => text.indexOf("\n", Math.max(0, at - 1)) + 1 || text.length;
  const placed = doubts.map((doubt) => ({ ...doubt, at: lineEnd((doubt.about ?? block ?? [0, 0])[1]) }));
  const edges = [...new Set([0, text.length, ...block ?? [], ...placed.flatMap(({ about, at }) => [...about ?? [], at])])].sort((a, b) => a - b);
  return edges.slice(1).map((end, index) => {
    const start = edges[index], covers = (span) => span && span[0] <= start && end <= span[1];
    const isDoubted = placed.some(({ about }) => covers(about) && `${about}` !== `${block}`);
    const marks = { tag: covers(block) ? tag : undefined, kind: isDoubted && "doubted" };
    return [stretch(message, start, end, marks), placed.filter(({ at }) => at === end).map(doubtNode)];
  });
}

function messageNode(message) {
  const { role, text, label, isSelectable } = message;
  // Editable, though every edit is refused: only so does the keyboard get a caret to select with.
  const selectable = isSelectable && {
    contenteditable: "true", role: "textbox", "aria-readonly": "true", "aria-multiline": "true", inputmode: "none",
    spellcheck: "false", "aria-label": "System message. Select text and press Enter to move it.",
  };
  return h("div", { class: "message" },
    h("div", { class: "role" }, Object.hasOwn(ROLES, role) ? ROLES[role] : role, label && h("span", { class: `pill ${message.tag}` }, label)),
    h("div", { class: "text", ...selectable }, body(message)));
}

function pane(id, heading, messages) {
  const opening = messages.findIndex(({ role }) => role !== "system" && role !== "tools");
  const isShown = (index) => index <= opening || opening < 0 || index === messages.length - 1 || messages[index].block;
  const runs = [];
  messages.forEach((message, index) => {
    if (!index || isShown(index) || isShown(index - 1)) runs.push([]);
    runs.at(-1).push(message);
  });
  const shown = (run) => {
    const [{ role, text }] = run, nodes = () => run.map(messageNode);
    if (role === "tools") return fold(`${several(text.split("\n").length, "tool")}, ${count(text.length)} characters`, nodes);
    return isShown(messages.indexOf(run[0])) ? nodes() : fold(several(run.length, "more message"), nodes);
  };
  return h("div", { class: "pane", id }, h("h3", {}, heading), runs.map(shown));
}

function asSent(preview, to) {
  const { text } = preview, block = inUnits(text, preview.block), messages = preview.sent_messages.map((one) => ({ ...one, base: 0 }));
  const doubts = preview.doubts.map(({ words, about }) => ({ words, about: inUnits(text, about) }));
  let next = 0;
  const parts = text.split(MESSAGE_BREAK).map((part) => {
    const base = next, within = (span) => span && span[0] >= base && span[0] <= base + part.length && span.map((at) => Math.min(at - base, part.length));
    next += part.length + MESSAGE_BREAK.length;
    const own = within(block), isHome = own || (!block && !base);
    return {
      role: preview.in, text: part, base, block: own || null, tag: "del", isSelectable: preview.in === "system",
      label: own && (to ? "moves from here" : "as retrieved"),
      doubts: doubts.filter(({ about }) => about ? within(about) : isHome).map((one) => ({ ...one, about: within(one.about) })),
    };
  });
  const lead = messages.findIndex(({ role }) => role !== "system");
  if (preview.in === "system") messages.splice(0, lead < 0 ? messages.length : lead, ...parts);
  else messages.splice(messages.findLastIndex(({ role }) => role === "user"), 1, ...parts);
  return messages;
}

// Where the block has gone: the message that now holds it more often, or else its own.
function landing({ messages, sent_messages: sent }, moved) {
  const copies = (message) => message ? message.text.split(moved).length - 1 : 0;
  let index = messages.findIndex((one, at) => copies(one) > copies(sent[at]));
  if (index < 0) index = messages.findLastIndex((one) => one.role === "system" && copies(one));
  if (index < 0) return null;
  const { role, text } = messages[index], start = role === "user" ? text.indexOf(moved) : text.lastIndexOf(moved);
  return [index, [start, start + moved.length]];
}

// For documents: the lines from the first that differs to the last.
function reordered({ messages, sent_messages: sent, in: role }) {
  const index = messages.findLastIndex((one, at) => one.role === role && one.text !== sent[at]?.text);
  if (index < 0) return null;
  const [before, after] = [sent, messages].map((all) => all[index].text.split("\n"));
  const head = after.findIndex((line, at) => line !== before[at]);
  const tail = after.findLastIndex((line, at) => line !== before[at + before.length - after.length]);
  const size = (lines) => after.slice(0, lines).join("\n").length;
  return [index, [size(head) + (head > 0), size(Math.max(head, tail) + 1)]];
}

function asForwarded(preview, to) {
  const messages = preview.messages.map((one) => ({ ...one, base: 0 }));
  const moved = preview.block && preview.text.slice(...inUnits(preview.text, preview.block)).trim();
  const [index, block] = (to ? moved && landing(preview, moved) : reordered(preview)) || [];
  if (block) Object.assign(messages[index], { block, tag: "ins", label: to ? "lands here" : "reordered" });
  return [block ? "As it would go" : `As it would go: ${to ? "nothing moves" : "the order stays"} in this request`, messages];
}

export let shownPreview = null;

// Drawn once for each preview, so that folds and a selection stay as the reader has left them.
export function showPrompt(preview, to) {
  if (preview === shownPreview) return;
  shownPreview = preview;
  $("prompt").replaceChildren(...preview ? [pane("sent", "As it came", asSent(preview, to)), pane("forwarded", ...asForwarded(preview, to))] : []);
}
