// The picture of /status: where the weights are, and how busy each road is.

import { byId, element, updateChildren } from "./dom.js";

function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(bytes, 1)) / 3));
  const value = bytes / 1000 ** power;
  return `${value.toFixed(value >= 100 || power === 0 ? 0 : 1)} ${
    ["B", "kB", "MB", "GB", "TB"][power]
  }`;
}

const percent = (share) => `${Math.round(100 * share)}%`;

function fill(kind, share) {
  const made = element("span", { className: kind });
  made.style.width = percent(share);
  return made;
}

function row(name, value, bar, detail) {
  return element(
    "li",
    {},
    element("span", {}, name),
    element("b", {}, value),
    element("div", { className: "bar" }, bar),
    element("small", {}, detail),
  );
}

function numbered(name, index, list) {
  return list.length > 1 ? `${name} ${list[index].number}` : name;
}

function weightRows({ gpus, ram, storage }) {
  const tiers = [
    ...gpus.map((gpu, index) => ({
      ...gpu,
      kind: "gpu",
      label: numbered(gpu.is_cpu ? "Resident (no GPU)" : "GPU", index, gpus),
    })),
    { ...ram, kind: "ram", label: "RAM" },
    { ...storage, kind: "drive", label: "Drive" },
  ];
  const total = tiers.reduce((sum, tier) => sum + tier.weight_bytes, 0);
  return tiers.map(({ label, kind, name, weight_bytes: weights, state_bytes: state }) => {
    const details = [name, state > 0 && `${size(state)} of KV cache`].filter(Boolean);
    return row(label, size(weights), fill(kind, weights / total), details.join(" · "));
  });
}

function roadRows({ gpus, cpu, drive }) {
  const roads = [
    ...gpus.map((gpu, index) => [
      numbered(gpu.is_cpu ? "Copies in RAM" : "PCIe link", index, gpus),
      "gpu",
      gpu.link,
    ]),
    ["CPU", "ram", cpu],
    ["Drive", "drive", drive],
  ];
  return roads.map(([name, kind, { busy, bytes_per_second: speed }]) =>
    row(name, busy === null ? "–" : percent(busy), fill(kind, busy ?? 0), `${size(speed)}/s`)
  );
}

function freshness({ sequences, measured_seconds_ago: age }) {
  if (sequences === 0) return "Idle. These are from the last passes.";
  const working = `${sequences} ${sequences === 1 ? "sequence" : "sequences"} in hand.`;
  return age < 3 ? working : `${working} These are from before the pass in progress.`;
}

export function showStatus(status) {
  updateChildren(byId("machine"), [
    element("h2", {}, "Where the weights are"),
    element("ul", { id: "weights" }, ...weightRows(status)),
    element("h2", {}, "How busy"),
    element("ul", { id: "roads", className: status.sequences ? "" : "idle" }, ...roadRows(status)),
    element("p", {}, freshness(status)),
    element("p", {}, `Context: ${status.context.toLocaleString("en")} tokens.`),
  ]);
}

export function loadingText({ stage, done_bytes: done, total_bytes: total }) {
  const text = `The model is ${stage}`;
  return total > 0 ? `${text}: ${size(done)} of ${size(total)}.` : `${text}.`;
}

export function showNoStatus(reason) {
  updateChildren(byId("machine"), [element("p", {}, reason)]);
}
