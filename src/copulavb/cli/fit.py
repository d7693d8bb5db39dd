"""`copulavb fit`: its options."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from copulavb.cli import options, terminal
from copulavb.cli.options import neighbours_option


class Method(StrEnum):
    cvb = "cvb"
    vb = "vb"
    em = "em"


class Covariance(StrEnum):
    full = "full"
    tied = "tied"
    diag = "diag"
    spherical = "spherical"


class Copula(StrEnum):
    graph = "graph"
    field = "field"


class Neighbors(StrEnum):
    features = "features"


class Format(StrEnum):
    csv = "csv"
    parquet = "parquet"


def _correlation(value: float | None) -> float | None:
    if value is not None and not 0 <= value < 1:
        raise typer.BadParameter(f"{value} is not a correlation from 0 to below 1.")
    return value


def _model_option(help: str, **settings: Any) -> Any:
    return typer.Option(help=help, rich_help_panel="Model", **settings)


def fit(
    table: options.TablePath,
    k: options.Clusters = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Write clusters.csv, model.json and report.html here."),
    ] = None,
    format: Annotated[Format, typer.Option(help="The format of the clusters file.")] = Format.csv,
    seed: options.Seed = 0,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Fit on this Dask scheduler's workers.")
    ] = None,
    columns: options.Columns = None,
    ignore: options.Ignore = None,
    weights: options.Weights = None,
    method: Annotated[
        Method, _model_option("Copula variational Bayes, plain variational Bayes, or EM.")
    ] = Method.cvb,
    covariance: Annotated[
        Covariance | None, _model_option("The clusters' shape. cvb finds it; the others use full.")
    ] = None,
    max_clusters: Annotated[
        int | None, _model_option("The most clusters to try without -k.", metavar="K", min=1)
    ] = None,
    max_iter: Annotated[
        int | None, _model_option("The most passes in one run.", metavar="N", min=1)
    ] = None,
    coords: options.Coords = None,
    edges: options.Edges = None,
    edges_from: options.EdgesFrom = None,
    groups: options.Groups = None,
    neighbors: Annotated[
        Neighbors | None, neighbours_option("Link rows with like measurements, for curved shapes.")
    ] = None,
    n_neighbors: Annotated[
        int | None, neighbours_option("How many neighbours each row has.", "N", min=1)
    ] = None,
    copula: Annotated[
        Copula | None, neighbours_option("graph (the default) links rows; field is smooth.")
    ] = None,
    rank: Annotated[int | None, neighbours_option("The field's rank.", "N", min=1)] = None,
    dependence: Annotated[
        float | None,
        neighbours_option(
            "Neighbours' correlation. Found if absent.", "RHO", callback=_correlation
        ),
    ] = None,
    encoding: options.Encoding = None,
    separator: options.Separator = None,
    decimal: options.Decimal = None,
    header: options.Header = None,
    missing: options.Missing = None,
    sheet: options.Sheet = None,
    date_format: options.DateFormat = None,
) -> None:
    """Cluster the rows of a table."""
    with terminal.plain_messages() as warnings:
        linking = {"--coords": coords, "--edges": edges, "--neighbors": neighbors}
        tuning = {
            "--groups": groups,
            "--n-neighbors": n_neighbors,
            "--copula": copula,
            "--rank": rank,
            "--dependence": dependence,
        }
        alone = {"--weights": weights, "--scheduler": scheduler}
        _check_neighbours(_given(linking), _given(tuning), _given(alone), method)
        if k and max_clusters:
            raise ValueError("Give only one of -k and --max-clusters.")
        if rank and copula != Copula.field:
            raise ValueError("--rank needs --copula field.")
        if method != Method.cvb and k is None:
            raise ValueError(f"--method {method} needs -k; only cvb finds the number of clusters.")

        from copulavb.cli.fitting import Job, run
        from copulavb.cli.inputs import Roles
        from copulavb.io.source import ReadOptions

        parameters = {
            "n_components": k,
            "covariance_type": covariance and covariance.value,
            "max_components": max_clusters,
            "max_iter": max_iter,
            "neighbors": neighbors and neighbors.value,
            "n_neighbors": n_neighbors,
            "copula": copula and copula.value,
            "rank": rank,
            "dependence": dependence,
            "random_state": seed,
        }
        reading = ReadOptions(encoding, separator, decimal, header, missing, sheet)
        roles = Roles(columns, ignore, coords, groups, weights, edges, edges_from, date_format)
        job = Job(table, reading, roles, method, _given(parameters), scheduler, out, format)
        run(job, warnings)


def _given(values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _check_neighbours(
    linking: dict[str, Any], tuning: dict[str, Any], alone: dict[str, Any], method: Method
) -> None:
    """Refuse options that contradict each other, before any work is done."""
    if not linking:
        if tuning:
            raise ValueError(f"{min(tuning)} needs --coords, --edges or --neighbors features.")
        return
    first, *others = linking
    if others:
        raise ValueError(f"Give only one of {' and '.join(linking)}.")
    if method != Method.cvb:
        raise ValueError(f"{first} needs --method cvb; {method} treats rows as independent.")
    if alone:
        raise ValueError(f"{min(alone)} works with independent rows only, not with {first}.")
