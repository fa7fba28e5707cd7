// What may be said of a series between two commits. This follows `Track.between` in analysis/evidence.py step by step.
"use strict";

const levelOf = ([code, setup, value, weight, effect, untested, undecided]) => ({ code, setup, value, weight, effect, untested, undecided });
const way = (step) => (step > 0 ? "slower" : "faster");

function logRatio(old, now) {
  if (old > 0 && now > 0) return Math.log(now / old);
  return old === now ? 0 : (now - old) / Math.max(Math.abs(old), Math.abs(now));
}

function byPoints(track, old, now) {
  const { limit, factor, marked, suspect, always, robust } = site.evidence;
  if (old.setup !== now.setup) return { status: "undecided", basis: "measured differently" };
  const [step, ratio] = [logRatio(old.value, now.value), old.value > 0 && now.value > 0 ? now.value / old.value : null];
  const [size, error] = [Math.abs(step), track.deviation * Math.sqrt(1 / old.weight + 1 / now.weight)];
  if (track.least !== null) return { status: size > track.least ? way(step) : "same", basis: "exact", ratio };
  const points = Math.min(old.weight, now.weight);
  const explained = Math.min(Math.max(marked * error, track.reach, points < robust ? track.spike / Math.max(1, points) : 0), Math.log(always));
  if (size > Math.max(Math.log(factor), explained)) return { status: way(step), basis: "unconfirmed", ratio };
  if (size > Math.max(limit, suspect * error)) return { status: "undecided", basis: "suspected", ratio };
  return { status: size + suspect * error < limit ? "same" : "undecided", basis: "stored points", ratio };
}

function comparisonOf(track, old, now) {
  const [direct, reverse] = [track.trials[`${old.code} ${now.code}`], track.trials[`${now.code} ${old.code}`]];
  if (direct) return { status: direct[0], basis: "interleaved", ratio: direct[1], low: direct[2], high: direct[3] };
  if (!reverse) return null;
  const [ratio, high, low] = reverse.slice(1).map((x) => x && 1 / x);
  return { status: { slower: "faster", faster: "slower" }[reverse[0]] ?? reverse[0], basis: "interleaved", ratio, low, high };
}

function between(track, before, after) {
  const [old, now, least] = [levelOf(before), levelOf(after), site.evidence.limit];
  const tested = comparisonOf(track, old, now);
  if (tested && (tested.status === "slower" || tested.status === "faster")) return tested;
  if (old.code === now.code) return { status: "same", basis: "same code", ratio: 1 };
  const [stored, effect] = [byPoints(track, old, now), now.effect - old.effect];
  const half = Math.sqrt(stored.ratio);
  const allows = !(tested?.low && tested.high && stored.ratio) || (tested.low <= half && half <= tested.high);
  if (tested && (tested.status === "same" || !allows)) return tested;
  if (stored.basis === "exact") return stored;
  const chained = old.untested === now.untested && !tested;
  const summed = { basis: "interleaved", ratio: Math.exp(effect) };
  if (Math.abs(effect) >= least && (chained || Math.log(stored.ratio || 1) / effect > 0.5)) return { status: way(effect), ...summed };
  if (chained && old.undecided === now.undecided && stored.basis !== "unconfirmed") return { status: "same", ...summed };
  return tested && stored.basis !== "unconfirmed" ? tested : stored;
}

function words({ status, basis, ratio }, timed) {
  const [worse, better] = timed ? ["slower", "faster"] : ["more", "less"];
  if (basis === "same code" || basis === "measured differently") return basis;
  if (basis === "suspected") return `suspected ${(ratio || 2) > 1 ? worse : better}`;
  const word = { slower: worse, faster: better }[status] ?? status;
  return basis === "unconfirmed" ? `${word}, unconfirmed` : word;
}
