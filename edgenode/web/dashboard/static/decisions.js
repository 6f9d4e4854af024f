// Decisions and alerts, each with every node's vote.

import { badge, byId, element, percent, showList, titled, withProperties } from "./helpers.js";

export function showDecisions(decisions, names) {
  const items = decisions.map((decision) => ({ ...decision, names }));
  showList(byId("decisions"), items, decisionRow, "Nothing has been put to a vote yet.");
}

export function showAlerts(alerts, names) {
  const items = alerts.map((alert) => ({ ...alert, names }));
  showList(byId("alerts"), items, alertRow, "No watcher on this machine has raised an alert.");
}

function votesByNode({ votes, label, names }) {
  const cast = new Map(Object.entries(votes));
  return [...new Set([...names, ...cast.keys()])].map((node) => {
    const vote = cast.get(node);
    const tone = !vote ? "silent" : vote === label ? "agrees" : "differs";
    return { node, tone, text: vote ?? (cast.has(node) ? "abstained" : "no vote") };
  });
}

function voteDots(item) {
  const each = ({ node, tone, text }) => titled(element(`i.vote.${tone}`), `${node}: ${text}`);
  return element("span.votes", votesByNode(item).map(each));
}

function voteList(item) {
  const each = ({ node, tone, text }) => element("li", element(`i.vote.${tone}`), element("span.muted", node), text);
  return element("ul.vote-list", votesByNode(item).map(each));
}

function decisionRow(decision) {
  const summary = element(
    "summary",
    element("span.height", `#${decision.height}`),
    element("strong", decision.label ?? "no label"),
    decision.contested && badge("contested", "warn"),
    voteDots(decision),
    element("span.share", percent(decision.confidence)),
  );
  const note = element("p.muted", `Request ${decision.request_id}, by the ${decision.rule} rule`);
  return element("details.decision", summary, voteList(decision), note);
}

const formatTime = (time) => new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });

function alertRow(alert) {
  const query = `?alert=${encodeURIComponent(alert.id)}`;
  const overruled = alert.type === "overruled";
  const confirmation = overruled
    ? badge("overruled", "plain")
    : badge(alert.confirmed ? "confirmed" : "unconfirmed", alert.confirmed ? "good" : "warn");
  const picture = withProperties(element("img"), { src: `/api/frame${query}`, alt: "" });
  const summary = element(
    "summary",
    picture,
    element(
      ".grow",
      element(
        ".heading",
        element("strong", overruled ? `${alert.suspected}? No: ${alert.label}` : alert.label),
        !overruled && (alert.ended ? badge("ended", "plain") : badge("ongoing", "bad")),
        confirmation,
        Object.values(alert.delivery).some((outcome) => outcome !== "delivered") && badge("undelivered", "warn"),
      ),
      element("p.muted", `${alert.watch} · ${formatTime(alert.time)}`),
      alert.votes && voteDots(alert),
    ),
  );
  const notes = [
    alert.reason,
    alert.ended && `Ended ${formatTime(alert.ended)}`,
    alert.file,
    ...Object.entries(alert.delivery).map(([destination, outcome]) => `To the ${destination}: ${outcome}`),
  ];
  const links = element(
    "p.links",
    withProperties(element("a", "Open the frame"), { href: picture.src, target: "_blank" }),
    withProperties(element("a", "Save the alert"), { href: `/api/alert${query}`, download: `${alert.id}.json` }),
  );
  const lines = notes.filter(Boolean).map((note) => element("p.muted", note));
  return element("details.alert", summary, alert.votes && voteList(alert), lines, links);
}
