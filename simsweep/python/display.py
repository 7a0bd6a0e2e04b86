"""Results as a notebook shows them."""

import jinja2

from sim_core.analysis.status import condition_means, summarise
from sim_core.experiment.paths import show
from sim_core.store.disk import Folder
from sim_core.store.view import View

MOST_CONDITIONS, MOST_METRICS, MOST_FAILURES = 20, 8, 3

_PAGE = """\
<div>
<p><b>{{ summary.name }}</b>: {{ summary.runs.done }} of {{ summary.runs.total }} runs done.
{{ summary.stopped_because or "" }}</p>
{% for failure in failures %}
<p>{{ failure.runs }} failed with: <code>{{ failure.cause }}</code></p>{% endfor %}
{% if means.metrics %}<table>
<thead><tr>{% for name in means.header %}<th>{{ name }}</th>{% endfor %}</tr></thead>
<tbody>{% for row in means.rows %}
<tr>{% for value in row %}<td>{{ cell(value) }}</td>{% endfor %}</tr>{% endfor %}
</tbody></table>
<p>These are means over runs, of outcomes and of metrics' final values.
{% if hidden %}The table <code>runs</code> has {{ hidden }} more conditions.{% endif %}</p>
{% endif %}
<p>Tables and report: <code>{{ summary.out }}</code></p>
</div>"""


def results_html(folder: Folder, view: View) -> str:
    """Return how far a sweep is, and each condition's means."""
    summary, means = summarise(folder, view), condition_means(view, MOST_CONDITIONS, MOST_METRICS)
    page: str = jinja2.Template(_PAGE, autoescape=True).render(
        summary=summary,
        means=means,
        failures=summary.failures[:MOST_FAILURES],
        hidden=len(view.given.plan.conditions) - len(means.rows),
        cell=lambda value: f"{value:.5g}" if isinstance(value, float) else show(value, 80),
    )
    return page
