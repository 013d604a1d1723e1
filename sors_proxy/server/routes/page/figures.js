// The cards of counts, which anyone may see.

import { fill, h, note, title } from "./dom.js";
import { count, duration, percent, several, verdict } from "./words.js";

const COLUMNS = 30;

function row(label, value, share, colour = "plain") {
  const bar = share !== undefined && h("div", { class: "track" }, h("div", { class: colour, style: `width: ${percent(share)}` }));
  return h("div", { class: "row" }, h("span", {}, label), h("strong", {}, value), bar);
}

function gainCard(heading, gain, dryRun, ifEmpty) {
  if (!gain) return [title(heading), note(ifEmpty)];
  const line = (side, label, colour) =>
    row(`${label}, ${gain.counted_by_engine === side ? "the engine's count" : "estimated"}`, percent(gain[side]), gain[side], colour);
  const result = verdict(gain.times_less_prefill);
  return [
    title(`${heading}: ${several(gain.answered, "answer")}`),
    h("div", { class: "big" }, dryRun ? `Would give ${result.toLowerCase().replace(", no loss", "")}` : result),
    line("without_sors", "Reused without Sors", "plain"),
    line("with_sors", dryRun ? "Would be reused with Sors" : "Reused with Sors", "gain"),
  ];
}

function howToCount(engine) {
  if (engine === "ollama") return "For the engine's own count, use Ollama 0.33.3 or newer.";
  const others = "For the engine's own count, start vLLM with --enable-prompt-tokens-details or SGLang with " +
    "--enable-cache-report, and send stream_options.include_usage with streams.";
  return engine === "unknown" ? `${others} Ollama gives it from 0.33.3 on.` : others;
}

function showGain({ gain, dry_run, engine, tokens }) {
  const idle = gain.since_start ? "The engine has answered no request in this time." : "Nothing yet.";
  fill("recent", gainCard(`Last ${gain.recent_seconds / 60} minutes`, gain.recent, dry_run, idle));
  const isUntold = gain.since_start && !gain.since_start.counted_by_engine && tokens.reported <= 0.8 * tokens.prompt;
  fill("since-start", gainCard("Since the start", gain.since_start, dry_run, "Nothing yet."), isUntold && note(howToCount(engine)));
}

function showChart({ chart, timeline_step: step, time, dry_run }) {
  if (!chart.length) return fill("chart");
  const span = [300, 600, 1800].find((seconds) => time - chart[0].time < seconds - step) ?? 3600, width = span / COLUMNS;
  const columns = Array.from({ length: COLUMNS }, () => []);
  for (const point of chart) columns[COLUMNS - 1 - Math.floor(time / width) + Math.floor(point.time / width)]?.push(point);
  const bars = columns.map((points) => {
    if (!points.length) return h("div", {});
    const sum = (of) => points.reduce((total, point) => total + of(point) * Math.max(1, point.answered), 0);
    const [without, withSors] = ["without_sors", "with_sors"].map((side) => sum((point) => point[side]) / sum(() => 1));
    const bar = (share, colour) => h("div", { class: colour, style: `height: max(2px, ${percent(share)})` });
    return h("div", { title: `${percent(without)} without Sors, ${percent(withSors)} with it` }, bar(without, "plain"), bar(withSors, "gain"));
  });
  const ticks = (axis, ...labels) => h("div", { class: axis }, labels.map((label) => h("span", {}, label)));
  const key = (colour, label) => h("span", { class: "legend" }, h("span", { class: `key ${colour}` }), label);
  fill("chart", title("Share of the prompts reused ", key("plain", "without Sors"), key("gain", dry_run ? "if Sors were on" : "with Sors")),
    h("div", { class: "plot" }, ticks("y", "100%", "50%", "0%"),
      h("div", { class: "bars", role: "img", "aria-label": "Reuse over time, without and with Sors" }, bars),
      ticks("x", `${span / 60} min ago`, `${span / 120} min ago`, "now")));
}

function showTiming({ first_byte_seconds: { engine, cache }, planning_seconds: planning }) {
  fill("timing", title("Time to first byte"), !engine.count && !cache.count && note("Nothing yet."),
    engine.count && [row("Median", duration(engine.p50)), row("95th percentile", duration(engine.p95))],
    engine.count && planning.count && row("Sors' planning, median", duration(planning.p50)),
    cache.count && row("A replay, median", duration(cache.p50)));
}

function showOutcomes({ by_route, dry_run, dry_run_outcomes, outcome_words }) {
  const outcomes = {}, words = { ...outcome_words, error: "Ended in an error" };
  for (const { status, outcome, count: n } of by_route) {
    const name = status >= 400 && status !== 499 ? "error" : outcome;
    outcomes[name] = (outcomes[name] ?? 0) + n;
  }
  if (dry_run) words.reordered = "Changing text would be moved";
  const entries = Object.entries(dry_run ? dry_run_outcomes : outcomes).sort((a, b) => b[1] - a[1]);
  const total = entries.reduce((sum, [, n]) => sum + n, 0);
  fill("outcomes", title(dry_run ? "What Sors would have done" : "What Sors did"), !total && note("Nothing yet."),
    entries.map(([name, n]) => row(words[name], count(n), n / total, name === "reordered" ? "gain" : "plain")));
}

function showCache({ response_cache: cache, tokens }) {
  if (!cache) return fill("cache", title("Response cache"), note("Off. ENABLE_PROMPT_CACHE=true replays exact repeats."));
  const { hit = 0, miss = 0, bypass = 0 } = cache.results, total = Math.max(1, hit + miss + bypass);
  fill("cache", title("Response cache"), row("Replayed", count(hit), hit / total, "gain"),
    row("Not stored yet", count(miss), miss / total), row("Not for the cache", count(bypass), bypass / total),
    note(!cache.available ? "Redis is unavailable, so requests go to the engine." :
      `${count(cache.entries)} of ${count(cache.capacity)} entries, ${(cache.bytes / 2 ** 20).toFixed(1)} MiB. ${count(tokens.saved)} tokens saved.`));
}

export function showFigures(figures) {
  if (!figures) return document.querySelectorAll(".counts").forEach((card) => fill(card.id));
  for (const show of [showGain, showChart, showTiming, showOutcomes, showCache]) show(figures);
}
