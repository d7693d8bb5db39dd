"""From a table and the options that name its columns to the arguments of `fit`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from copulavb.arrays import Array
from copulavb.io import neighbours
from copulavb.io.columns import Choice, choose_columns, named_columns
from copulavb.io.scan import Column
from copulavb.io.source import block_rows
from copulavb.io.table import Table
from copulavb.wording import counted, listed


class Roles(NamedTuple):
    """The options that say what the columns are for, as the user typed them."""

    columns: str | None = None
    ignore: str | None = None
    coords: str | None = None
    groups: str | None = None
    weights: str | None = None
    edges: Path | None = None
    edges_from: int | None = None
    date_format: str | None = None


class Inputs(NamedTuple):
    table: Table
    choice: Choice
    X: pd.DataFrame  # the measurements under their names; a view of a memory map if large
    keywords: dict[str, Any]  # those of coords, graph, groups and sample_weight that were given
    coords: list[Column]
    groups: list[Column]  # none or one
    dated: bool  # whether the coords are dates, in seconds since 1970


def gather(
    table: Table, roles: Roles, others: Mapping[str, Sequence[Column]] | None = None
) -> Inputs:
    """Choose the measurements and read the rest. `others` maps a reason to columns left out."""
    coords = named_columns(table, roles.coords, "--coords")
    groups = one_column(table, roles.groups, "--groups")
    weights = one_column(table, roles.weights, "--weights")
    taken = {"positions": coords, "groups": groups, "weights": weights, **(others or {})}
    choice = choose_columns(table, roles.columns, roles.ignore, taken)
    inputs = read_inputs(table, choice, coords, groups, roles)
    if weights:
        inputs.keywords["sample_weight"] = neighbours.read_weights(table, weights[0])
    return inputs


def one_column(table: Table, value: str | None, option: str) -> list[Column]:
    """Return the column that an option names, in a list that is empty if it was not given."""
    columns = named_columns(table, value, option)
    if len(columns) > 1:
        raise ValueError(f"{option} takes one column, not {len(columns)}.")
    return columns


def read_inputs(
    table: Table, choice: Choice, coords: list[Column], groups: list[Column], roles: Roles
) -> Inputs:
    names = [column.name for column in choice.used]
    X = pd.DataFrame(table.numbers(choice.used), columns=names, copy=False)
    keywords: dict[str, Any] = {}
    if coords:
        keywords["coords"] = neighbours.read_coords(table, coords, roles.date_format)
    if roles.edges:
        keywords["graph"] = neighbours.read_edges(roles.edges, table, roles.edges_from)
    if groups:
        keywords["groups"] = neighbours.read_groups(table, groups[0])
    dated = neighbours.holds_dates(coords, roles.date_format)
    return Inputs(table, choice, X, keywords, coords, groups, dated)


def describe(inputs: Inputs) -> list[str]:
    """Say what was read: the rows, the columns used, and those left out and why."""
    table, (used, left_out) = inputs.table, inputs.choice
    names = (f"{c.name} (in {c.unit})" if c.unit else c.name for c in used)
    lines = [f"Read {counted(table.n_rows, 'row')}."]
    lines.append(f"Using {counted(len(used), 'column')}: {listed(names)}")
    if left_out:
        lines.append("Left out (--columns chooses otherwise):")
        lines += [f"  {listed(names)}: {reason}" for reason, names in left_out.items()]
    if "groups" in inputs.keywords:
        lines.append(f"The rows fall in {counted(len(set(inputs.keywords['groups'])), 'group')}.")
    if "graph" in inputs.keywords:
        lines.append(f"The graph has {counted(inputs.keywords['graph'].nnz // 2, 'edge')}.")
    if any(column.numbers < table.n_rows for column in used):
        lines.append(_describe_gaps(inputs.X.to_numpy()))
    return lines


def _describe_gaps(X: Array) -> str:
    some = every = 0
    size = block_rows(X.shape[1])
    for start in range(0, len(X), size):
        empty = np.isnan(X[start : start + size])
        some += int(empty.any(axis=1).sum())
        every += int(empty.all(axis=1).sum())
    wholly = f" ({every:,} with no measurement at all)" if every else ""
    return f"Empty cells in {counted(some, 'row')}{wholly}; they are clustered on what is known."
