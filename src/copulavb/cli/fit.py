"""`copulavb fit`: from the table to the printed summary and the three files."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import copulavb
from copulavb.atomic import replacing
from copulavb.cli import summary
from copulavb.cli.inputs import Inputs, Roles, describe, gather, named_margins, open_with_notes
from copulavb.cli.results import Assigner, adjusted_rows, assign, blockwise
from copulavb.cli.terminal import progress, say
from copulavb.io import PICTURES
from copulavb.io.output import check_folder, refuse_overwriting, row_writer
from copulavb.io.source import ReadOptions, block_rows
from copulavb.progress import report
from copulavb.report import words
from copulavb.report.digest import Digest
from copulavb.report.portrait import Portrait
from copulavb.wording import listed

_ESTIMATORS = {"cvb": "CopulaMixture", "vb": "VariationalMixture", "em": "EMMixture"}


class Job(NamedTuple):
    table: Path
    reading: ReadOptions
    roles: Roles
    method: str
    parameters: dict[str, Any]  # the estimator's
    scheduler: str | None
    out: Path | None
    format: str
    probabilities: bool

    @property
    def outputs(self) -> list[Path]:
        names = [f"clusters.{self.format}", "model.json", "report.html"]
        names += ["clusters.png"] * (self.table.suffix.lower() in PICTURES)
        return [self.out / name for name in names] if self.out else []


def run(job: Job, warnings: list[str]) -> None:
    _check_outputs(job)
    with ExitStack() as stack:
        with progress():
            table = stack.enter_context(open_with_notes(job.table, job.reading))
            inputs = gather(table, job.roles, numbers_only=job.method != "cvb")
        _check_known(job, inputs)
        reading = describe(inputs)
        for line in reading:
            say(line)
        with progress():
            stack.enter_context(blockwise())
            assigner = _fit(job, inputs)
            model, quota = (
                assigner.model,
                summary.quota(inputs.X.shape, assigner.model.n_components_),
            )
            report("Weighing other numbers of clusters")
            linked = bool(job.roles.coords or job.roles.edges) or "neighbors" in job.parameters
            verdict = [*words.verdict(model), *words.neighbours(model, linked)]
            if job.out:
                digest, portrait = _write(job, assigner, quota, verdict, reading, warnings)
            else:
                digest = assign(assigner, None, quota)
                portrait = summary.portrait_of(model, inputs, digest)

    summary.show(model, digest, portrait, verdict)
    if job.out:
        say(f"Wrote {listed(map(str, job.outputs))}")
        if (names := assigner.headings)[0] != "cluster":
            say(f"The new columns are {listed(names)}, so as to keep the table's own.")


def _check_outputs(job: Job) -> None:
    """Refuse now what would otherwise fail only after the fit."""
    if job.out is None:
        return
    refuse_overwriting(job.outputs, [job.table, job.roles.edges])
    check_folder(job.out)


def _check_known(job: Job, inputs: Inputs) -> None:
    labels = inputs.keywords["known"].nunique() if "known" in inputs.keywords else 0
    for option, parameter in (("-k", "n_components"), ("--max-clusters", "max_components")):
        if (most := job.parameters.get(parameter, labels)) < labels:
            raise ValueError(
                f"{option} {most} cannot go with --known, whose {labels} labels each become a "
                f"cluster. Raise {option}, or leave it out."
            )


def _fit(job: Job, inputs: Inputs) -> Assigner:
    report("Fitting")
    model = getattr(copulavb, _ESTIMATORS[job.method])(**job.parameters)
    if job.roles.margins:
        margins = {c.name: kind for c, kind in named_margins(inputs.table, job.roles.margins)}
        model.set_params(margins=margins or job.roles.margins)
    if job.scheduler:
        from copulavb.cli.remote import fit_remotely

        fit_remotely(model, inputs, job.scheduler)
    else:
        model.fit(inputs.X, **inputs.keywords)
    assigner = Assigner(model, inputs, None, None, job.probabilities, adjusted_rows(model, inputs))
    r = getattr(model, "responsibilities_", None)
    if r is None and inputs.groups:
        r = model.predict_proba(inputs.X, groups=inputs.keywords["groups"])
    return assigner if r is None else assigner._replace(probabilities=r, outliers=model.outliers_)


def _write(
    job: Job,
    assigner: Assigner,
    quota: int,
    verdict: list[str],
    reading: list[str],
    warnings: list[str],
) -> tuple[Digest, Portrait]:
    """Write the files. None replaces an earlier result until all are complete."""
    model, inputs = assigner.model, assigner.inputs
    job.outputs[0].parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        clusters, saved, page, *picture = (stack.enter_context(replacing(p)) for p in job.outputs)
        with row_writer(clusters, [*inputs.table.source.header, *assigner.headings]) as write:
            digest = assign(assigner, write, quota)
        portrait = summary.portrait_of(model, inputs, digest)
        metadata = {
            "coords": [column.name for column in inputs.coords],
            "groups": [column.name for column in inputs.groups],
            "dated": inputs.dated,
            "edges": job.roles.edges is not None,
            "units": [column.unit for column in inputs.choice.used],
        }
        model.save(saved, metadata=metadata)
        if picture:
            _write_picture(picture[0], assigner)
        text = _report(job, assigner, digest, portrait, verdict, reading, warnings)
        page.write_text(text, encoding="utf-8")
    return digest, portrait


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
    verdict: list[str],
    reading: list[str],
    warnings: list[str],
) -> str:
    report("Drawing the report")
    from copulavb.report.page import render
    from copulavb.report.pictures import Positions, draw_all

    model, inputs = assigner.model, assigner.inputs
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
    pictures = draw_all(model, inputs.X, assigner.X, assigner.results, drawn, positions)
    # Paths and addresses stay out of a page that may be passed on.
    typed = {**job.roles._asdict(), **job.reading._asdict()}
    typed["edges"] = job.roles.edges and job.roles.edges.name
    settings = {f"--{name.replace('_', '-')}": v for name, v in typed.items() if v is not None}
    return render(
        model,
        inputs.X,
        digest,
        portrait,
        positions,
        pictures,
        title="standard input" if str(job.table) == "-" else job.table.name,
        summary=verdict,
        reading=[*reading, *inputs.table.source.notes],
        warnings=warnings,
        settings={"--method": job.method, **settings, **model.get_params()},
    )
