// Is it working? The state in the header, and a banner for each trouble.

import { $, fill, h } from "./dom.js";
import { known } from "./state.js";
import { count, several } from "./words.js";

function troubles({ figures, health, answeredAt, isSilent }) {
  if (isSilent) {
    const since = answeredAt ? ` The figures below are from ${answeredAt.toLocaleTimeString()}.` : "";
    return [["bad", "Sors is not answering", `It is down, hung or out of reach.${since}`]];
  }
  const { failed = 0, refused = 0, abandoned = 0, answered = 0 } = figures?.last_minute ?? {}, engine = health?.backend;
  const level = (n) => n > answered ? "bad" : "warn", waiting = figures?.kept_waiting;
  const ofAll = (n) => `${count(n)} of ${count(failed + refused + abandoned + answered)} in the last minute`;
  const stopped = Object.entries(figures?.rules ?? {}).filter(([, rule]) => rule.stopped).map(([name]) => name);
  const found = [
    engine?.status === "down" && ["bad", "The engine is down", engine.error ?? `Its /health answers ${engine.http_status}.`],
    failed && [level(failed), "Requests have failed", `${ofAll(failed)}.`],
    refused && [level(refused), "Requests are refused", `${ofAll(refused)} got a 4xx. Check the client's key, model and prompt size.`],
    waiting && [level(waiting), "The engine is silent", `It has kept ${several(waiting, "request")} waiting for over 15 seconds: it is slow, or hung.`],
    abandoned > answered && ["warn", "Clients give up", `${ofAll(abandoned)} left before the engine had answered.`],
    health?.status === "draining" && ["warn", "Sors is shutting down", "It takes no new requests."],
    health?.redis?.status === "down" && ["warn", "Redis is down", "Each process goes on by itself."],
    stopped.length && ["warn", "Rules have stopped matching", `The review, or sors tune, proposes what replaces: ${stopped.join("; ")}.`],
    figures?.tables_full && ["warn", "Sors' tables are full", figures.tables_full.advice],
    figures?.dry_run && ["warn", "Dry run", "Every request is forwarded as it came. The gains below are what Sors would give."],
  ].filter(Boolean);
  return found.sort((a, b) => (b[0] === "bad") - (a[0] === "bad"));
}

export function showHealth() {
  const found = troubles(known), { figures } = known, [level, trouble] = found[0] ?? [];
  fill("alerts", found.map(([level, what, more]) => h("p", { class: `banner ${level}` }, h("strong", {}, `${what}. `), more)));
  // Only an answer shows that the engine works.
  const state = trouble ?? (!known.health ? "Connecting…" : figures?.last_minute.answered ? "Working" : "Ready");
  fill("state", state);
  $("state").className = `pill ${level ?? (state === "Working" ? "good" : "")}`;
  fill("summary", figures && `${several(figures.requests, "request")} · ${count(figures.in_flight)} in flight · version ${figures.version}`);
  for (const id of ["overview", "review"]) $(id).classList.toggle("stale", known.isSilent);
  document.title = trouble ? `${trouble} · Sors` : "Sors";
}
