"""An evaluation of alerts as text cells, and as one HTML page with its pictures inside."""

from collections.abc import Iterator, Sequence
from html import escape
from itertools import islice
from string import Template

from edgenode import limits
from edgenode.images.decode import decode_frame, read_file
from edgenode.scene.boxes import Box
from edgenode.tuning.alert_replay import AlertEvaluation, AlertTotals, ReplayedSequence
from edgenode.tuning.chart import Axis, chart
from edgenode.tuning.page import HEAD, table
from edgenode.watch.pictures import ALERT_COLOUR, as_jpeg, as_text, marked

COLUMNS = ("Found", "Median delay", "False alerts", "An hour", "Away from a box")
_BOX_COLOUR, _PICTURE_SIDE = "#20e020", 640
_PAGE = Template("""$head<title>edgenode alerts: $data</title>
<h1>Alerts of $label on $data</h1>
<p class="headline">$headline</p>
$notes
<div class="charts">$charts</div>
<p>Each point is a threshold, and takes it that consensus agrees with the cascade.</p>
$curve
<h2>Each sequence</h2>
$sequences
$galleries
</html>
""")

# A sequence, a frame of it, and the region of an alert there.
_Case = tuple[ReplayedSequence, int, Box | None]


def cells(totals: AlertTotals) -> tuple[str, ...]:
    delay_s, rate = totals.median_delay_s, totals.false_alerts_an_hour
    delay = "" if delay_s is None else f"{delay_s:g} s"
    return (
        f"{totals.found} of {totals.events}",
        delay,
        str(totals.false_alerts),
        "" if rate is None else f"{rate:.2f}",
        str(totals.misplaced_alerts),
    )


def headline(evaluation: AlertEvaluation) -> str:
    totals = evaluation.totals
    delay = (
        ""
        if totals.median_delay_s is None
        else f", a median of {totals.median_delay_s:g} s after the first box"
    )
    sentences = [
        f"Found {totals.found} of {totals.events} events{delay}.",
        f"False alerts: {totals.false_alerts} in {totals.clear_hours:.3g} clear hours.",
    ]
    others = {
        "Found on a frame with no row": totals.found_early,
        "Further alerts of a found event": totals.repeated_alerts,
        "Alerts away from the box of their frame": totals.misplaced_alerts,
    }
    return " ".join(sentences + [f"{title}: {count}." for title, count in others.items() if count])


def render(evaluation: AlertEvaluation, data: str) -> str:
    threshold, sequences = evaluation.totals.threshold, evaluation.sequences
    rows = ((each.sequence.name, *cells(AlertTotals.of(threshold, [each]))) for each in sequences)
    misses: list[_Case] = [
        (each, sorted(event)[len(event) // 2], None) for each in sequences for event in each.score.missed
    ]
    false: list[_Case] = [
        (each, alert.start, alert.region) for each in sequences for alert in each.score.false
    ]
    away: list[_Case] = [
        (each, alert.start, alert.region) for each in sequences for alert in each.score.misplaced
    ]
    galleries = {
        "Misses, with their boxes in green": misses,
        "False alerts, in red": false,
        "Alerts away from the box": away,
    }
    return _PAGE.substitute(
        head=HEAD,
        data=escape(data),
        label=escape(evaluation.label),
        headline=escape(headline(evaluation)),
        notes="".join(f'<p class="note">{escape(note)}</p>' for note in evaluation.notes),
        charts="\n".join(_charts(evaluation)),
        curve=table(
            ("Threshold", *COLUMNS), ((f"{each.threshold:g}", *cells(each)) for each in evaluation.curve)
        ),
        sequences=table(("Folder", *COLUMNS), rows),
        galleries="\n".join(_gallery(title, cases) for title, cases in galleries.items() if cases),
    )


def _charts(evaluation: AlertEvaluation) -> Iterator[str]:
    own, across = f"the watcher, at {evaluation.totals.threshold:g}", Axis("False alerts an hour")
    series = {"other thresholds": evaluation.curve, own: [evaluation.totals]}
    found = {
        name: [(each.false_alerts_an_hour or 0, each.found) for each in line] for name, line in series.items()
    }
    yield chart("Events found against false alerts", found, across, Axis("Events found", whole=True), [own])
    delays = {
        name: [(each.false_alerts_an_hour or 0, each.median_delay_s or 0) for each in line if each.found]
        for name, line in series.items()
    }
    if any(delays.values()):
        yield chart("Delay against false alerts", delays, across, Axis("Median delay, s"), [own])


def _gallery(title: str, cases: Sequence[_Case]) -> str:
    figures = "".join(_figure(*case) for case in islice(cases, limits.REPORT_MAX_PICTURES))
    rest = len(cases) - limits.REPORT_MAX_PICTURES
    more = f"<p>{rest:,} more are not shown.</p>" if rest > 0 else ""
    return f'<h2>{title}</h2><div class="charts">{figures}</div>{more}'


def _figure(replayed: ReplayedSequence, frame: int, region: Box | None) -> str:
    file = replayed.files[frame]
    regions = [(box, _BOX_COLOUR) for box in replayed.truth[frame] or ()] + (
        [(region, ALERT_COLOUR)] if region else []
    )
    picture = marked(decode_frame(read_file(replayed.sequence.folder / file)), regions, _PICTURE_SIDE)
    name = escape(f"{replayed.sequence.name}/{file}")
    source = f"data:image/jpeg;base64,{as_text(as_jpeg(picture))}"
    return f'<figure><img alt="{name}" src="{source}"><figcaption>{name}</figcaption></figure>'
