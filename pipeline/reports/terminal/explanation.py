"""An explanation as the terminal shows it."""

import textwrap

import click

from ...diagnose.explain.evidence import Explanation
from ..labels import printable

_WIDTH = 100


def render_explanation(explanation: Explanation) -> str:
    lines = [click.style(printable(str(explanation.row)), bold=True)]
    if explanation.against:
        lines.append(printable(f"against {explanation.against}"))
    for sentence in map(printable, explanation.sentences):
        lines += textwrap.wrap(
            sentence, _WIDTH, initial_indent="  ", subsequent_indent="  ", break_on_hyphens=False
        )
    for title, own in explanation.sections.items():
        lines += ["", f"  {title}", *(f"    {printable(line)}" for line in own)]
    return "\n".join([*lines, ""])
