"""A study in the terminal, and as a web page."""

from rich.console import Console

from bayesnet_fl.workflows.compare import figures, wording
from bayesnet_fl.workflows.compare.advice import advice
from bayesnet_fl.workflows.compare.plan import Plan, command
from bayesnet_fl.workflows.compare.study import Study
from bayesnet_fl.workflows.report.html import as_png, page
from bayesnet_fl.workflows.report.terminal import show_conclusion, show_notes, show_table


def show_plan(plan: Plan, console: Console) -> None:
    for line in wording.what_was_read(plan):
        console.print(line, soft_wrap=True)
    show_notes(plan.notes, console)


def show(study: Study, console: Console) -> None:
    console.print(wording.network(study))
    for table in wording.tables(study):
        show_table(table, console)
    console.print()
    show_notes(study.notes, console)
    sentences = wording.headline(study), wording.study_verdict(study)
    show_conclusion(advice(study), sentences, console)


def render(study: Study) -> str:
    return page(
        title=f"Predicting {study.plan.data.target_name}",
        converged=study.converged,
        verdict=[wording.headline(study), wording.study_verdict(study)],
        tables=wording.tables(study),
        pictures=[(*texts, as_png(figure)) for *texts, figure in figures.illustrations(study)],
        warnings=advice(study),
        setting=[*wording.what_was_read(study.plan), wording.network(study)],
        notes=[*study.plan.notes, *study.notes],
        recipe=command(study.plan),
    )
