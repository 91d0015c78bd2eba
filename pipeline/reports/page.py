"""The HTML page. Tables are written here, so they need no script; page.js filters and draws."""

import base64
import hashlib
from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from importlib.resources import files

import jinja2

from ..diagnose.explain.keeping import explanations_of
from ..history.series import Series, Step
from ..matrix.identity import Identity, identity_of
from . import breakdown, charts, labels, roofline, sweeps
from .contents import Contents
from .grid import arrange, form_of
from .verdict import verdict_of


def _asset(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")


def _printable(value: object) -> object:
    is_markup = hasattr(value, "__html__")
    return value if is_markup else labels.printable(str(value))


def _states(contents: Contents, identities: Iterable[Identity]) -> list[str]:
    """What the status filter finds these rows under: their statuses and their outcomes."""
    states = set()
    for identity in identities:
        if row := contents.rows.get(identity):
            states.add(labels.status_of(row))
        if finding := contents.finding_of.get(identity):
            states.add(finding.outcome)
    return sorted(states)


def render_page(contents: Contents) -> str:
    history = contents.history
    steps: dict[Series, list[Step]] = defaultdict(list)
    for step in contents.steps:
        steps[step.series].append(step)

    def interest(series: Series) -> tuple[int, bool, bool]:
        latest_step = steps[series][0].run if steps[series] else -1
        return -latest_step, series.row not in contents.rows, series.metric != "time_us"

    series = sorted((x for x in history.series if len(x.runs)), key=interest) if history else []
    runs = history.runs if history else []
    identities = {*contents.rows, *contents.finding_of, *(each.row for each in series)}
    script = _asset("page.js")
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_printable,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["identity"] = identity_of
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment.from_string(_asset("page.html.jinja")).render(
        contents=contents,
        results=contents.results,
        comparison=contents.comparison,
        grids=arrange(contents.results.rows, contents.results.over_name),
        explanations=explanations_of(contents.results),
        sweeps=sweeps,
        breakdowns=[*breakdown.breakdowns(contents.results.rows)],
        breakdown_note=breakdown.NOTE,
        plots=sweeps.draw_sweeps(contents.results),
        all_series=series,
        chart_number={each: number for number, each in enumerate(series)},
        is_thinned=any(len(each.runs) > charts.WHOLE_UP_TO for each in series),
        data={
            "runs": [[labels.short_commit(run.commit), run.created[:16]] for run in runs],
            "series": [charts.chart_data(each, steps[each]) for each in series],
        },
        choices={
            "op": sorted({contents.op_of(identity) for identity in identities}),
            "target": sorted({identity.target for identity in identities}),
            "status": _states(contents, identities),
        },
        states=partial(_states, contents),
        form_of=form_of,
        words=labels,
        verdict_of=verdict_of,
        charts=charts,
        roofline=roofline,
        drawings=roofline.draw_rooflines(contents.results),
        style=_asset("page.css"),
        script=script,
        script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
