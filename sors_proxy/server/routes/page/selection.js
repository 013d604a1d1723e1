// Turns what the reader has selected in the system text into offsets that Sors understands.

import { $ } from "./dom.js";
import { shownPreview } from "./prompt.js";

function selected() {
  const selection = getSelection();
  if (selection.isCollapsed || !shownPreview) return null;
  const range = selection.getRangeAt(0);
  const pieces = [...document.querySelectorAll("#sent [role=textbox] [data-at]")].filter((piece) => range.intersectsNode(piece));
  if (!pieces.length) return null;
  const offset = (piece, node, at, otherwise) => {
    const inside = node === piece.firstChild ? at : node === piece ? at && piece.textContent.length : otherwise;
    return [...shownPreview.text.slice(0, Number(piece.dataset.at) + inside)].length;
  };
  const start = offset(pieces[0], range.startContainer, range.startOffset, 0);
  const end = offset(pieces.at(-1), range.endContainer, range.endOffset, pieces.at(-1).textContent.length);
  return start < end ? { start, end } : null;
}

export function watchSelection(take, confirm) {
  document.addEventListener("selectionchange", () => take(selected()));
  $("prompt").addEventListener("beforeinput", (event) => {
    event.preventDefault();
    if (event.inputType === "insertParagraph") confirm();
  });
  // Some browsers end a selection when a button is pressed.
  $("actions").addEventListener("mousedown", (event) => event.target.id === "use-selection" && event.preventDefault());
}
