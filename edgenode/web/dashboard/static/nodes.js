// The cluster's headline figures, and a card for each node.

import { badge, byId, element, meter, show, statistic, svgElement, titled } from "./dom.js";
import { amount, counted, percent } from "./format.js";

const LOAD_SAMPLES = 40;
// By node: its last count of images, and its recent images a second.
const loads = new Map();

export function showCluster(cluster, timeS) {
  const nodes = cluster?.nodes ?? [];
  for (const name of loads.keys()) if (!nodes.some((node) => node.name === name)) loads.delete(name);
  for (const node of nodes) measure(node, timeS);
  const figure = ([name, value, note]) =>
    element(".figure.panel", element("span", name), element("strong", value), element("small", note));
  show(byId("figures"), cluster ? figures(cluster).map(figure) : []);
  const peak = Math.max(1, ...[...loads.values()].flatMap((each) => each.rates));
  byId("nodes").classList.toggle("many", nodes.length > 8);
  show(
    byId("nodes"),
    nodes.map((node) => card(node, cluster, peak)),
  );
  show(byId("nodes-note"), cluster?.lost_leader && leaderNote(cluster));
}

function leaderNote({ leader, lost_leader: lost }) {
  const next = leader ? `${leader} takes over at the next vote.` : "Too few voters are left to replace it.";
  return `The last leader, ${lost}, does not vote. ${next}`;
}

function figures(cluster) {
  const up = cluster.nodes.filter((node) => node.up);
  const rates = up.map((node) => loads.get(node.name).rates.at(-1)).filter(Number.isFinite);
  const tolerance = cluster.tolerates ? counted(cluster.tolerates, "liar") : "no liar";
  const known = (value, note) => (up.length ? [value, note] : ["–", "not known"]);
  return [
    [
      "Nodes up",
      `${up.length} of ${cluster.nodes.length}`,
      up.length > 0 && counted(cluster.distinct_models, "distinct model"),
    ],
    ["Voting", ...known(up.filter((node) => node.voting).length, `needs ${cluster.quorum}, tolerates ${tolerance}`)],
    ["Blocks decided", ...known(amount(Math.max(...up.map((node) => node.height))), `epoch ${cluster.epoch}`)],
    [
      "Model runs",
      ...known(amount(rates.length ? rates.reduce((sum, rate) => sum + rate) : NaN, "/s"), "on the nodes that are up"),
    ],
  ];
}

function measure(node, timeS) {
  const last = loads.get(node.name);
  if (last?.timeS === timeS) return;
  // A restarted node counts from zero again.
  const comparable = last && node.up && last.pid === node.pid;
  const rate = comparable && Math.max(0, node.images_run - last.count) / (timeS - last.timeS);
  const rates = comparable ? [...last.rates, rate].slice(-LOAD_SAMPLES) : [];
  loads.set(node.name, { timeS, pid: node.pid, count: node.images_run, rates });
}

function card(node, cluster, peak) {
  const leading = badge(cluster.lost_leader ? "next leader" : "leader", "accent");
  const running = node.name === cluster.leader ? leading : badge("up", "good");
  const state = node.joining ? badge("joining", "warn") : node.up ? running : badge("down", "bad");
  const head = element(".heading", titled(element("h3", node.name), node.name), state);
  if (!node.up) {
    const cause = element("p.muted", `No answer from ${node.address ?? "any address"}`);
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
      titled(statistic("Load", amount(rates.at(-1), "/s")), `${node.images_queued} images queued`),
      titled(statistic("Latency", amount(node.latency_ms, "ms")), "To answer this dashboard"),
      titled(statistic("Model", amount(node.model ? 1000 * node.seconds_per_image : NaN, "ms")), "For one image"),
    ),
    element(".standing", "Standing", meter(standing, standing < 0.5 ? "warn" : "good"), percent(node.standing)),
  );
}

function sparkline(rates, peak) {
  const start = LOAD_SAMPLES - rates.length;
  const line =
    `M0 20H${start}` + rates.map((rate, index) => `L${start + index + 1} ${20 - (19 * rate) / peak}`).join("");
  return svgElement(
    "svg",
    { class: "spark", viewBox: `0 0 ${LOAD_SAMPLES} 21`, preserveAspectRatio: "none", "aria-hidden": true },
    svgElement("path", { class: "area", d: `${line}V20z` }),
    svgElement("path", { class: "line", d: line }),
  );
}
