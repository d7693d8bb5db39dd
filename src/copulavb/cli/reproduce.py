"""`copulavb reproduce`: its options."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from copulavb.cli import options, terminal


class Experiment(StrEnum):
    paper = "paper"
    scenarios = "scenarios"


def reproduce(
    experiment: Annotated[
        Experiment,
        typer.Argument(help="The two experiments of the CVB paper, or six synthetic scenarios."),
    ],
    runs: Annotated[
        int | None,
        typer.Option(
            min=1, metavar="N", help="Data sets for each radius (100) or each scenario (10)."
        ),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write the full tables and pictures here.")
    ] = None,
    seed: options.Seed = 0,
) -> None:
    """Measure CVB against VB, EM and k-means on synthetic data."""
    with terminal.plain_messages():
        from copulavb.cli.reproducing import run

        run(experiment, runs, seed, out)
