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

const queryOf = (alert) => `?alert=${encodeURIComponent(alert.id)}`;
const placeAndTime = (alert) => element("p.muted", `${alert.watch} · ${formatTime(alert.taken ?? alert.time)}`);
const undelivered = (alert) =>
  Object.values(alert.delivery).some((outcome) => outcome !== "delivered") && badge("undelivered", "warn");
const saveLink = (alert) =>
  withProperties(element("a", "Save the alert"), { href: `/api/alert${queryOf(alert)}`, download: `${alert.id}.json` });

function noteLines(alert, ...notes) {
  const deliveries = Object.entries(alert.delivery).map(([destination, outcome]) => `To the ${destination}: ${outcome}`);
  return [...notes, alert.file, ...deliveries].filter(Boolean).map((note) => element("p.muted", note));
}

function problemRow(alert) {
  const heading = element(
    ".heading",
    element("strong", `Problem with the ${alert.problem}`),
    alert.ended ? badge("recovered", "good") : badge("ongoing", "bad"),
    undelivered(alert),
  );
  const summary = element("summary", element(".grow", heading, element("p", alert.reason), placeAndTime(alert)));
  const lines = noteLines(alert, alert.ended && `Recovered ${formatTime(alert.ended)}`);
  return element("details.alert.problem", summary, lines, element("p.links", saveLink(alert)));
}

const CAPTIONS = { whole: "The whole view", voted: "What was voted on" };

function figure(alert, name) {
  const src = `/api/frame${queryOf(alert)}&picture=${name}`;
  const caption = CAPTIONS[name] ?? "Earlier";
  // Lazy, so that a closed row fetches only its thumbnail.
  const picture = withProperties(element("img"), { loading: "lazy", src, alt: caption });
  const link = withProperties(element("a", picture), { href: src, target: "_blank" });
  return element("figure", link, element("figcaption.muted", caption));
}

function alertRow(alert) {
  if (alert.type === "problem") return problemRow(alert);
  const overruled = alert.type === "overruled";
  const confirmation = overruled
    ? badge("overruled", "plain")
    : badge(alert.confirmed ? "confirmed" : "unconfirmed", alert.confirmed ? "good" : "warn");
  const summary = element(
    "summary",
    alert.pictures.length > 0 && withProperties(element("img"), { src: `/api/frame${queryOf(alert)}`, alt: "" }),
    element(
      ".grow",
      element(
        ".heading",
        element("strong", overruled ? `${alert.suspected}? No: ${alert.label}` : alert.label),
        !overruled && (alert.ended ? badge("ended", "plain") : badge("ongoing", "bad")),
        confirmation,
        undelivered(alert),
      ),
      placeAndTime(alert),
      alert.votes && voteDots(alert),
    ),
  );
  const pictures = element(".pictures", alert.pictures.map((name) => figure(alert, name)));
  const lines = noteLines(alert, alert.reason, alert.ended && `Ended ${formatTime(alert.ended)}: ${alert.cause}`);
  const links = element("p.links", saveLink(alert));
  return element("details.alert", summary, pictures, alert.votes && voteList(alert), lines, links);
}
