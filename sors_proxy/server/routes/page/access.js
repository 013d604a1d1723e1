// Says how to get the review, while the page does not have it.

import { fill, h, note, secretForm, title } from "./dom.js";
import { hasToken, known, useToken } from "./state.js";

export function showAccess() {
  const { denial } = known;
  if (denial?.code === "review_off") return fill("access", title("Most of the gain comes from the review"), note(denial.message));
  if (denial?.code !== "invalid_admin_token") {
    return fill("access", denial && !known.isSilent && [title("The proposals could not be worked out"), note(denial.message)]);
  }
  fill("access", title("Most of the gain comes from the review"),
    hasToken() && h("p", { class: "banner warn" }, "Sors does not accept this token. Without ADMIN_TOKEN, it makes a new one at each start."),
    note("The review shows prompts, so it needs a token. Open the link that Sors printed when it started, or enter your ADMIN_TOKEN."),
    secretForm("Token", "Open the review", useToken));
}
