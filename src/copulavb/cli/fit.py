"""`copulavb fit`: from the table to the printed summary and the files."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import copulavb
from copulavb.atomic import replacing
from copulavb.cli import refit, summary
from copulavb.cli.findings import findings_of
from copulavb.cli.first_run import compiling_ahead
from copulavb.cli.folder import check_outputs, earlier_results, set_aside
from copulavb.cli.inputs import (
    Inputs,
    Roles,
    describe,
    gather,
    margins_of,
    typed_options,
)
from copulavb.cli.options import ESTIMATORS
from copulavb.cli.results import Assigner, adjusted_rows, assign, blockwise
from copulavb.cli.shares import Shares
from copulavb.cli.study import file_names, open_study
from copulavb.cli.terminal import progress, say, show_notes
from copulavb.io import PICTURES
from copulavb.io.output import row_writer
from copulavb.io.source import ReadOptions, block_rows
from copulavb.progress import report
from copulavb.report import words
from copulavb.report.digest import Digest
from copulavb.report.estimates import Findings
from copulavb.report.portrait import Portrait
from copulavb.wording import listed

# The library takes these for gaps that became text. Here the gaps have been told apart already.
_LIKE_GAPS = {name: repr(name) for name in ("None", "nan", "<NA>")}


class Job(NamedTuple):
    tables: list[Path]
    reading: ReadOptions
    roles: Roles
    method: str
    parameters: dict[str, Any]  # the estimator's
    scheduler: str | None
    out: Path | None
    format: str
    probabilities: bool
    earlier: Path | None = None  # a model whose clusters keep their numbers

    @property
    def outputs(self) -> list[Path]:
        names = [f"clusters.{self.format}", "parameters.csv", "model.json", "report.html"]
        names += ["outcomes.csv"] * bool(self.roles.outcomes)
        several = len(self.tables) > 1
        names += ["shares.csv"] * bool((several or self.roles.groups) and not self.roles.response)
        names += ["clusters.png"] * (not several and self.tables[0].suffix.lower() in PICTURES)
        return [self.out / name for name in names] if self.out else []


def run(job: Job, warnings: list[str]) -> None:
    read, written = [*job.tables, job.roles.edges], [path.name for path in job.outputs]
    if job.out:
        check_outputs(job.out, written, read)
    if job.earlier:
        model = refit.earlier_model(job.earlier, job.parameters)
    else:
        model = getattr(copulavb, ESTIMATORS[job.method])(**job.parameters)
    with compiling_ahead(), ExitStack() as stack:
        with progress():
            table = stack.enter_context(open_study(job.tables, job.reading))
            if job.earlier:
                job = job._replace(roles=refit.inherited(model, table, job.roles))
                written = [path.name for path in job.outputs]
                if job.out and "shares.csv" in written:
                    check_outputs(job.out, ["shares.csv"], read)
            if table.files and job.roles.coords and not job.roles.groups:
                # Rows of two files are no neighbours.
                job = job._replace(roles=job.roles._replace(groups=table.columns[-1].name))
            if job.earlier:
                inputs = refit.gather_as_before(model, table, job.roles)
            else:
                inputs = gather(table, job.roles, numbers_only=job.method == "vb")
        _check_known(job, inputs)
        reading = describe(inputs)
        for line in reading:
            say(line)
        with progress():
            stack.enter_context(blockwise())
            assigner = _fit(job, model, inputs)
        with progress():  # anew, since a bar of the search would hide what follows
            (N, D), counted = inputs.X.shape, assigner.counted
            quota = summary.quota((N if counted is None else counted.sum(), D), model.n_components_)
            report("Weighing other numbers of clusters")
            in_features = getattr(model, "neighbors", "") == "features"
            linked = bool(job.roles.coords or job.roles.edges) or in_features
            verdict = [*words.verdict(model), *words.neighbours(model, linked)]
            verdict += refit.changes(model, job.earlier) if job.earlier else []
            findings = findings_of(model, inputs, in_full=job.out is not None)
            shares = Shares.of(inputs, model)
            if job.out:
                stale = earlier_results(job.out, written)
                text = {"summary": verdict, "reading": reading, "warnings": warnings}
                digest, portrait = _write(job, assigner, quota, shares, findings, text)
                moved = [set_aside(path, read) for path in stale]
            else:
                digest = assign(assigner, None, quota, shares)
                portrait = summary.portrait_of(model, assigner.described, digest)

    summary.show(model, digest, portrait, verdict)
    if shares and table.files:
        summary.show_shares(model, shares.frame())
    summary.show_related(model, findings)
    if job.out:
        say_written(job, moved, assigner.headings)


def say_written(job: Job, moved: list[str], headings: list[str]) -> None:
    show_notes(moved)
    say(f"Wrote {listed(map(str, job.outputs))}")
    if headings[0] != "cluster":
        say(f"The new columns are {listed(headings)}, so as to keep the table's own.")


def _check_known(job: Job, inputs: Inputs) -> None:
    labels = inputs.keywords["known"].nunique() if "known" in inputs.keywords else 0
    for option, parameter in (("-k", "n_components"), ("--max-clusters", "max_components")):
        if (most := job.parameters.get(parameter, labels)) < labels:
            raise ValueError(
                f"{option} {most} cannot go with --known, whose {labels} labels each become a "
                f"cluster. Raise {option}, or leave it out."
            )


def _fit(job: Job, model: Any, inputs: Inputs) -> Assigner:
    report("Fitting")
    if job.roles.margins:
        model.set_params(margins=margins_of(inputs, job.roles.margins))
    if job.scheduler:
        from copulavb.cli.remote import fit_remotely

        fit_remotely(model, inputs, job.scheduler)
    elif "known" in inputs.keywords:
        _fit_known(model, inputs)
    else:
        model.fit(inputs.X, **inputs.keywords)
    model.set_params(warm_start=False)  # whoever loads it decides that anew
    assigner = Assigner(model, inputs, None, None, job.probabilities, adjusted_rows(model, inputs))
    r = getattr(model, "responsibilities_", None)
    if r is None and inputs.groups:
        r = model.predict_proba(inputs.X, groups=inputs.keywords["groups"])
    if r is None:
        return assigner
    return assigner._replace(probabilities=r, outliers=model.outliers_).with_units()


def _fit_known(model: Any, inputs: Inputs) -> None:
    known = inputs.keywords["known"]
    quoted = {name: _LIKE_GAPS[name] for name in known.cat.categories if name in _LIKE_GAPS}
    model.fit(inputs.X, **inputs.keywords | {"known": known.cat.rename_categories(quoted)})
    if plain := {stand_in: name for name, stand_in in quoted.items()}:
        model.cluster_names_ = [plain.get(name, name) for name in model.cluster_names_]
        model.model_ = replace(model.model_, names=model.cluster_names_)


def _write(
    job: Job,
    assigner: Assigner,
    quota: int,
    shares: Shares | None,
    findings: Findings,
    text: dict[str, list[str]],
) -> tuple[Digest, Portrait]:
    """Write the files. None replaces an earlier result until all are complete."""
    from copulavb.cli.evidence import write_frame  # with Matplotlib, which is slow to import

    model, inputs = assigner.model, assigner.inputs
    job.outputs[0].parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        paths = {path.name: stack.enter_context(replacing(path)) for path in job.outputs}
        clusters = paths[f"clusters.{job.format}"]
        with row_writer(clusters, [*inputs.table.source.header, *assigner.headings]) as write:
            digest = assign(assigner, write, quota, shares)
        portrait = summary.portrait_of(model, assigner.described, digest)
        model.save(paths["model.json"], metadata=metadata_of(job, inputs))
        for name, frame in (("parameters", findings.parameters), ("outcomes", findings.outcomes)):
            if frame is not None:
                write_frame(paths[f"{name}.csv"], frame)
        if shares:
            write_frame(paths["shares.csv"], shares.frame())
        if "clusters.png" in paths:
            _write_picture(paths["clusters.png"], assigner)
        page = _report(job, assigner, digest, portrait, findings, text)
        paths["report.html"].write_text(page, encoding="utf-8")
    return digest, portrait


def metadata_of(job: Job, inputs: Inputs) -> dict[str, Any]:
    """What `predict` and a refit need to know of the table."""
    errors = {column.position: own.name for column, own in inputs.errors}
    by_file = bool(inputs.table.files) and inputs.groups == inputs.table.columns[-1:]
    return {
        "coords": [column.name for column in inputs.coords],
        "groups": [column.name for column in inputs.groups if not by_file],
        "by_file": by_file,
        "weights": [job.roles.weights] if job.roles.weights else [],
        "subjects": [column.name for column in inputs.subjects],
        "errors": [errors.get(c.position) for c in inputs.choice.used] if errors else [],
        "dated": inputs.dated,
        "edges": job.roles.edges is not None,
        "units": [column.unit for column in inputs.choice.used],
        "compensate": (given := inputs.table.options.compensate) and Path(given).name,
    }


def _write_picture(path: Path, assigner: Assigner) -> None:
    from copulavb.io.picture import write_labels
    from copulavb.plots import cluster_colors

    table, size = assigner.inputs.table, block_rows(assigner.inputs.X.shape[1])
    parts = (assigner.results(slice(i, i + size)).labels for i in range(0, table.n_rows, size))
    colors = cluster_colors(assigner.model.n_components_)
    write_labels(path, table, np.concatenate(list(parts)), colors)


def _report(
    job: Job,
    assigner: Assigner,
    digest: Digest,
    portrait: Portrait,
    findings: Findings,
    text: dict[str, list[str]],
) -> str:
    report("Drawing the report")
    from copulavb.report.page import render
    from copulavb.report.pictures import Positions, draw_all

    model, inputs = assigner.model, assigner.described
    positions = None
    if inputs.coords:
        coords = pd.DataFrame(inputs.keywords["coords"], columns=[c.name for c in inputs.coords])
        positions = Positions(coords, inputs.dated, inputs.keywords.get("groups"))
    drawn = portrait  # the fitted curves and ellipses are those of the adjusted rows
    if assigner.adjusted is not None:
        drawn = portrait._replace(
            X=assigner.adjusted.iloc[portrait.X.index]
            .set_axis(portrait.X.index)
            .where(portrait.X.notna())
        )
    points = assigner.X if assigner.means is None else assigner.means[assigner.counted]
    pictures = draw_all(model, inputs.X, points, assigner.results, drawn, positions, findings)
    # Paths and addresses stay out of a page that may be passed on.
    settings = typed_options(job.roles, job.reading)
    if job.roles.edges:
        settings["--edges"] = job.roles.edges.name
    return render(
        model,
        inputs.X,
        digest,
        portrait,
        positions,
        pictures,
        findings,
        title=listed(file_names(job.tables), 3),
        summary=text["summary"],
        reading=[*text["reading"], *inputs.table.source.notes],
        warnings=text["warnings"],
        settings={"--method": job.method, **settings, **model.get_params()},
    )
