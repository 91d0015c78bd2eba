"""`ukbench tune`."""

from typing import Any

import click

from ... import api
from ...api.tuning import DEFAULT_TUNING_BUDGET
from ...core.parameters import format_values
from ...results.formatting import format_speedup
from ...toolchain.settings import Settings
from ...toolchain.tunings import load_tunings, tuning_file
from ...tuning.searching import Tuned
from ..options import case_options, config_options, machine_options
from ..printing import progress


@click.command()
@case_options
@config_options
@click.option(
    "--budget",
    default=DEFAULT_TUNING_BUDGET,
    show_default=True,
    help="Seconds to search each case. Confirming a winner comes on top.",
)
@machine_options
@click.option("--timeout", default=Settings.timeout, help="Seconds for one compile or one call.")
@click.option("--list", "lists", is_flag=True, help="Show what this machine has stored instead.")
def tune(lists: bool, **options: Any) -> int:
    """Search the parameters of the CPU ukernels of CASES, and store what wins on this machine.

    \b
    ukbench tune matmul M=512 N=512 K=4096 dtype=bf16
    ukbench tune model.py:build --budget 300
    """
    if lists:
        return _list_stored()
    outcomes = api.tune(progress=progress, finished=_show, **options)
    verdicts = {outcome.verdict for outcome in outcomes}
    if verdicts & {"stored", "dropped"}:
        click.echo(f"wrote {tuning_file()}")
    if "failed" in verdicts or any(outcome.faults for outcome in outcomes):
        return 1
    return 0 if verdicts - {"skipped"} else 2


def _show(outcome: Tuned) -> None:
    click.echo(f"{outcome.case} {format_values(outcome.config)}".rstrip())
    tried = f" ({outcome.tried} candidates)" if outcome.tried else ""
    click.echo(f"  {outcome.verdict}: {outcome.message}{tried}")
    for choice in outcome.choices:
        click.echo(f"  {choice.problem}: {format_values(choice.parameters)}")
    for fault in outcome.faults:
        click.echo(f"  rejected {fault}")


def _list_stored() -> int:
    choices = load_tunings()
    click.echo(f"{tuning_file()}{'' if choices else ' holds nothing'}")
    for each in choices:
        click.echo(f"{each.problem} ({each.family}, threads={each.threads})")
        click.echo(f"  {format_values(each.parameters)}")
        if each.speedup:
            click.echo(f"  {format_speedup(each.speedup)} on all of {each.case}")
    return 0
