"""A study as one HTML page, with no script and nothing to fetch."""

from collections.abc import Callable
from html import escape
from string import Template

from coordinator.costs import STAKEHOLDERS
from coordinator.study.summary import COLUMNS, CurvePoint, StudyResult, cells, kilojoules
from edgenode.tuning.chart import Axis, chart
from edgenode.tuning.page import HEAD, table

_BAR_LEFT, _BAR_WIDTH, _BAR_PITCH = 44, 440, 52
_PAGE = Template("""$head<title>edgenode placement study: $name</title>
<h1>Where to train: $name</h1>
<p class="headline">$advice</p>
<p>In FL devices train. In AEL they upload to an edge in their cell, in REL to a regional edge, and in CL to
the cloud. A device's data is r = $ratio times the model's size.</p>
$results
<div class="charts" style="margin-top: 2rem">$charts</div>
<h2>Energy and rounds</h2>
$details
<h2>What the figures rest on</h2>
<p>Time and energy are modelled. Tables and bars are means over the runs, and curves show the first run.</p>
<ul>$notes</ul>
</html>
""")


def render(study: StudyResult) -> str:
    details = (
        (
            each.scheme.upper(),
            *map(kilojoules, each.energy_j.values()),
            *(f"{count:,.0f}" for count in (each.rounds, each.partitions_learned, each.handovers)),
        )
        for each in study.schemes
    )
    return _PAGE.substitute(
        head=HEAD,
        name=escape(study.name),
        advice=escape(study.advice),
        ratio=f"{study.data_to_model_ratio:.1f}",
        results=table(COLUMNS, map(cells, study.schemes)),
        charts="\n".join([*_curves(study), _energy_bars(study)]),
        details=table(
            ("Scheme", *map(str.title, STAKEHOLDERS), "Rounds", "Partitions learned", "Handovers"), details
        ),
        notes="".join(f"<li>{escape(note)}</li>" for note in study.notes),
    )


def _curves(study: StudyResult) -> list[str]:
    def plot(title: str, across: Axis, up: Axis, place: Callable[[CurvePoint], tuple[float, float]]) -> str:
        series = {each.scheme.upper(): list(map(place, each.runs[0].points)) for each in study.schemes}
        return chart(title, series, across, up)

    time, accuracy, traffic = Axis("Seconds"), Axis("Accuracy, %"), Axis("Traffic, % of the data's size")
    return [
        plot("Accuracy over time", time, accuracy, lambda at: (at.seconds, 100 * at.accuracy)),
        plot("Traffic over time", time, traffic, lambda at: (at.seconds, 100 * at.traffic)),
        plot("Accuracy for the traffic", traffic, accuracy, lambda at: (100 * at.traffic, 100 * at.accuracy)),
    ]


def _energy_bars(study: StudyResult) -> str:
    title, shapes = "Energy for each stakeholder", []
    scale = _BAR_WIDTH / (max(each.total_energy_j for each in study.schemes) or 1)
    for row, each in enumerate(study.schemes):
        left, top = float(_BAR_LEFT), 20 + row * _BAR_PITCH
        shapes.append(f'<text x="0" y="{top + 21}">{each.scheme.upper()}</text>')
        for style, (name, joules) in enumerate(each.energy_j.items(), 1):
            shapes.append(
                f'<g class="series s{style}"><path d="M{left:.1f},{top}h{joules * scale:.1f}v32H{left:.1f}z">'
                f"$head<title>{name}: {kilojoules(joules)}</title></path></g>"
            )
            left += joules * scale
        shapes.append(f'<text x="{left + 6:.1f}" y="{top + 21}">{kilojoules(each.total_energy_j)}</text>')
    legend = "".join(
        f'<li><svg class="series s{style}" width="14" height="14" aria-hidden="true">'
        f'<path d="M1,1h12v12h-12z"/></svg>{name}</li>'
        for style, name in enumerate(STAKEHOLDERS, 1)
    )
    return (
        f"<figure><figcaption>{title}</figcaption>"
        f'<svg viewBox="0 0 560 {20 + len(study.schemes) * _BAR_PITCH}" role="img" aria-label="{title}">'
        f'{"".join(shapes)}</svg><ul class="legend">{legend}</ul></figure>'
    )
