"""An evaluation as one HTML page, with no script and nothing to fetch."""

from collections.abc import Iterable, Sequence
from html import escape
from string import Template

from edgenode.fusion.thresholds import PARALLELS
from edgenode.tuning.chart import Axis, chart
from edgenode.tuning.evaluation import COLUMNS, Evaluation, cells
from edgenode.tuning.table import FITTED, TTA_ALONE

_CLASSES_SHOWN = 15
_PAGE = Template("""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>edgenode evaluation: $data</title>
<style>
:root { color-scheme: light dark; --faint: #8884; }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 1180px; margin: 2rem auto; padding: 0 1rem; }
h1, p, td, li { overflow-wrap: anywhere; }
h1 { font-size: 1.6rem; } h2 { font-size: 1.2rem; margin-top: 2.2rem; }
.headline { font-size: 1.15rem; }
.note { border-left: 4px solid #e69f00; padding-left: .8rem; }
.charts { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(100%, 460px), 1fr)); gap: 2rem; }
figure { margin: 0; } figcaption { font-weight: 600; }
svg text { font-size: 12px; fill: currentColor; }
.grid { stroke: var(--faint); }
.series path { fill: currentColor; }
.series polyline { fill: none; stroke: currentColor; stroke-width: 1.8; }
.s0 { color: #888; } .s1 { color: #1a85c8; } .s2 { color: #e69f00; }
.s3 { color: #009e73; } .s4 { color: #d55e00; } .s5 { color: #cc79a7; }
.legend { display: flex; flex-wrap: wrap; gap: .1rem 1.1rem; list-style: none; padding: 0; font-size: 13px; }
.legend svg { vertical-align: -2px; margin-right: .3rem; }
.wide { overflow-x: auto; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: .15rem .8rem; border-bottom: 1px solid var(--faint); }
th, td { text-align: right; white-space: nowrap; }
th:first-child, td:first-child { text-align: left; padding-left: 0; }
</style>
<h1>Evaluation on $data</h1>
<p class="headline">$headline</p>
<p>$images images. Calibration: $calibration.</p>
$notes
<div class="charts">$charts</div>
<h2>Every node, mode and rule</h2>
<p>Each figure is a mean over the images and the origins. Gain is in points against the plain mean of all
nodes, and compute is a share of theirs. Latency is modelled from measured model times and round trips.
Bytes are those of the image, sent to peers. Liars all vote for the honest voters' second choice.</p>
$rows
<h2>The fitted cascade from each origin</h2>
$origins
<h2>Recall, where the fitted cascade loses most</h2>
$recall
</html>
""")


def render(evaluation: Evaluation, data: str) -> str:
    recall = (
        (each.label, f"{each.examples:,}", f"{each.ensemble:.1%}", f"{each.cascade:.1%}")
        for each in evaluation.recall[:_CLASSES_SHOWN]
    )
    return _PAGE.substitute(
        data=escape(data),
        headline=escape(evaluation.headline),
        images=f"{evaluation.images:,}",
        calibration=escape(evaluation.calibration or "none in force"),
        notes="".join(f'<p class="note">{escape(note)}</p>' for note in evaluation.notes),
        charts="\n".join(_charts(evaluation)),
        rows=_table(
            ("Mode", *COLUMNS), ((f"{row.mode}: {row.name}", *cells(row)) for row in evaluation.rows)
        ),
        origins=_table(("Origin", *COLUMNS), ((row.name, *cells(row)) for row in evaluation.origins)),
        recall=_table(("Class", "Examples", "Ensemble", "Fitted cascade"), recall),
    )


def _charts(evaluation: Evaluation) -> list[str]:
    def points(mode: str, names: Sequence[str]) -> list[tuple[float, float]]:
        rows = (row for row in evaluation.rows if row.mode == mode and row.name in names)
        return [(row.compute, 100 * row.accuracy) for row in rows]

    by_compute = {
        "one node": points("local", [row.name for row in evaluation.rows if row.name != TTA_ALONE]),
        "plain ensemble": points("ensemble", ["mean"]),
        "paper's cascade, m = 1, 2, 4, 8": points("cascade", [f"m={parallel}" for parallel in PARALLELS]),
        "fitted cascade": points("cascade", [FITTED]),
        "accuracy weights": points("ensemble", ["accuracy weights"]),
        "ensemble with TTA": points("ensemble", ["TTA", "TTA + accuracy weights"]),
    }
    by_compute = {name: each for name, each in by_compute.items() if each}
    by_nodes = {
        name: [(count, 100 * accuracy) for count, accuracy in curve]
        for name, curve in evaluation.accuracy_by_nodes.items()
    }
    accuracy, latency = Axis("Accuracy, %"), Axis("Mean latency, ms", logarithmic=True)
    compute, speed = Axis("Share of the ensemble's compute", True), Axis("Link speed, kbit/s", True)
    return [
        chart("Accuracy against compute", by_compute, compute, accuracy, unjoined=by_compute),
        chart("Accuracy against the nodes reachable", by_nodes, Axis("Nodes", whole=True), accuracy),
        chart(
            "Latency, with a link to each peer (equations 6 to 8)", evaluation.latency_by_link, speed, latency
        ),
        chart("Latency, with one uplink for all peers", evaluation.latency_by_uplink, speed, latency),
    ]


def _table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(tag: str, texts: Sequence[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts) + "</tr>\n"

    body = line("th", headers) + "".join(line("td", row) for row in rows)
    return f'<div class="wide"><table>\n{body}</table></div>'
