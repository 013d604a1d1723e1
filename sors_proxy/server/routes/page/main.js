// Starts the page, and shows the view that its address names.

import { showAccess } from "./access.js";
import { showNotice } from "./actions.js";
import { showApplications } from "./applications.js";
import { $, fill } from "./dom.js";
import { showFigures } from "./figures.js";
import { showHealth } from "./health.js";
import { leaveReview, showReview } from "./review.js";
import { rulesCard } from "./rules.js";
import { keepFresh, known, onChange, useToken } from "./state.js";

const address = () => new URLSearchParams(location.hash.slice(1));

function show() {
  const name = known.review && address().get("review");
  $("overview").hidden = Boolean(name) || !(known.figures || known.review);
  $("review").hidden = !name;
  showHealth();
  showNotice();
  if (name) return showReview(name, address().get("cut"));
  leaveReview();
  showApplications();
  showAccess();
  fill("rules", rulesCard(known.review?.rules ?? []));
  showFigures(known.figures);
}

// The token leaves the address at once, so that a copied link does not hold it.
function takeToken() {
  const token = address().get("token");
  if (!token) return;
  history.replaceState(null, "", location.pathname);
  useToken(token);
}

addEventListener("hashchange", () => {
  takeToken();
  known.notice = null;
  leaveReview();
  show();
  scrollTo(0, 0);
  if (!$("review").hidden) $("review-head").focus();
});
onChange(show);
takeToken();
keepFresh();
