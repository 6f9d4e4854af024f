// The cluster's health, its headline figures, and a card for each node.

import { amount, badge, byId, counted, element, statistic, meter, percent, svgElement, showList, titled } from "./helpers.js";

const LOAD_SAMPLES = 40;
// By node: its last count of images, and its recent images a second.
const loads = new Map();

export function showCluster(cluster, timeS) {
  for (const name of loads.keys()) if (!cluster.nodes.some((node) => node.name === name)) loads.delete(name);
  for (const node of cluster.nodes) measure(node, timeS);
  const up = cluster.nodes.filter((node) => node.up).length;
  const voting = cluster.nodes.filter((node) => node.voting).length;
  const down = cluster.nodes.length - up;
  byId("cluster-name").textContent = cluster.name;
  if (!up) showHealth("No node answers", "bad");
  else if (voting < cluster.quorum) showHealth("No quorum", "bad");
  else if (down) showHealth(`${counted(down, "node")} down`, "warn");
  else showHealth("All nodes up", "good");

  const load = [...loads.values()].reduce((sum, each) => sum + (each.rates.at(-1) ?? 0), 0);
  const tolerance = cluster.tolerates ? counted(cluster.tolerates, "liar") : "no liar";
  const figures = [
    ["Nodes up", `${up} of ${cluster.nodes.length}`, counted(cluster.distinct_models, "distinct model")],
    ["Voting", voting, `needs ${cluster.quorum}, tolerates ${tolerance}`],
    ["Blocks decided", amount(Math.max(...cluster.nodes.map((node) => node.height ?? 0))), `epoch ${cluster.epoch}`],
    ["Model runs", `${amount(load)} /s`, "on all nodes"],
  ];
  showList(byId("figures"), figures, ([name, value, note]) =>
    element(".figure.panel", element("span", name), element("strong", value), element("small", note)),
  );
  const peak = Math.max(1, ...[...loads.values()].flatMap((each) => each.rates));
  byId("nodes").classList.toggle("many", cluster.nodes.length > 8);
  byId("nodes").replaceChildren(...cluster.nodes.map((node) => card(node, cluster.leader, peak)));
}

export function showHealth(text, tone) {
  showList(byId("health"), [[text, tone]], (each) => badge(...each));
}

function measure(node, timeS) {
  const last = loads.get(node.name);
  if (last?.timeS === timeS) return;
  // A restarted node counts from zero again.
  const comparable = last && node.up && last.pid === node.pid;
  const rate = comparable ? Math.max(0, node.images_run - last.count) / (timeS - last.timeS) : 0;
  const rates = last ? [...last.rates, rate].slice(-LOAD_SAMPLES) : [];
  loads.set(node.name, { timeS, pid: node.pid, count: node.images_run, rates });
}

function card(node, leader, peak) {
  const state = !node.up ? badge("down", "bad") : node.name === leader ? badge("leader", "accent") : badge("up", "good");
  const head = element(".heading", titled(element("h3", node.name), node.name), state);
  if (!node.up) {
    const cause = titled(element("p.muted", `No answer from ${node.address ?? "any address"}`), node.problems.join(" "));
    return element("article.node.panel.down", head, cause);
  }
  const { rates } = loads.get(node.name);
  const model = node.model ? `${node.model} · ${node.provider}` : "no model";
  const standing = node.standing ?? 0;
  return element(
    "article.node.panel",
    head,
    titled(element("p.model", model), model),
    sparkline(rates, peak),
    element(
      "dl",
      titled(statistic("Load", `${amount(rates.at(-1))}/s`), `${node.images_queued} images queued`),
      titled(statistic("Latency", amount(node.latency_ms, "ms")), "To answer this dashboard"),
      titled(statistic("Model", amount(node.model ? 1000 * node.seconds_per_image : NaN, "ms")), "For one image"),
    ),
    element(".standing", "Standing", meter(standing, standing < 0.5 ? "warn" : "good"), percent(node.standing)),
  );
}

function sparkline(rates, peak) {
  const start = LOAD_SAMPLES - rates.length;
  const line = `M0 20H${start}` + rates.map((rate, index) => `L${start + index + 1} ${20 - (19 * rate) / peak}`).join("");
  return svgElement(
    "svg",
    { class: "spark", viewBox: `0 0 ${LOAD_SAMPLES} 21`, preserveAspectRatio: "none", "aria-hidden": true },
    svgElement("path", { class: "area", d: `${line}V20z` }),
    svgElement("path", { class: "line", d: line }),
  );
}
