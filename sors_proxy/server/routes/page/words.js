// Numbers and places, in words.

export const count = (n) => Math.round(n).toLocaleString("en");
export const several = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;
export const percent = (share) => `${(100 * share).toFixed(1)}%`;
export const duration = (s) => s >= 1 ? `${s.toFixed(2)} s` : `${Number((1000 * s).toPrecision(s < 0.01 ? 2 : 3))} ms`;
export const times = (gain) => `${gain.toFixed(Math.abs(gain - 1) < 0.1 && Math.abs(gain - 1) >= 0.02 ? 2 : 1)}×`;
export const oneLine = (text, most = 60) => {
  const letters = [...text.trim().replace(/\s+/g, " ")];
  return letters.slice(0, most).join("") + (letters.length > most ? "…" : "");
};

export function verdict(gain) {
  if (gain >= 1.02) return `${times(gain)} less prefill`;
  return gain <= 0.98 ? `${Math.round(100 / gain - 100)}% more prefill` : "No gain, no loss";
}

export const PLACES = {
  system: "End of the system text",
  conversation: "First user message",
  turn: "Newest message",
};
