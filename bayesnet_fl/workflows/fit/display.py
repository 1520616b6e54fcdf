"""A fit of a table in the terminal, as a web page, and as the contents of summary.json."""

from dataclasses import asdict

from rich.console import Console

from bayesnet_fl.networks.description import describe
from bayesnet_fl.workflows.fit import wording
from bayesnet_fl.workflows.fit.advice import advice
from bayesnet_fl.workflows.fit.figures import illustrations
from bayesnet_fl.workflows.fit.plan import Plan, command
from bayesnet_fl.workflows.fit.study import Study
from bayesnet_fl.workflows.fit.tables import tables
from bayesnet_fl.workflows.report.html import as_png, page
from bayesnet_fl.workflows.report.phrases import line_of
from bayesnet_fl.workflows.report.terminal import show_conclusion, show_notes, show_table


def show_plan(plan: Plan, console: Console) -> None:
    for line in wording.what_was_read(plan):
        console.print(line, soft_wrap=True)
    show_notes(plan.notes, console)


def show(study: Study, console: Console) -> None:
    console.print()
    show_conclusion([], wording.lead(study), console)
    for table in tables(study):
        show_table(table, console)
    console.print(f"\n{wording.network(study)}", soft_wrap=True)
    show_notes(_remarks(study), console)
    show_conclusion(advice(study), [], console)


def render(study: Study) -> str:
    return page(
        title=f"Predicting {study.plan.data.target_name}",
        converged=study.converged,
        verdict=wording.lead(study),
        tables=tables(study),
        pictures=[(*texts, as_png(figure)) for *texts, figure in illustrations(study)],
        warnings=advice(study),
        setting=[*wording.what_was_read(study.plan), wording.network(study)],
        notes=[*study.plan.notes, *_remarks(study)],
        recipe=command(study.plan),
    )


def summary(study: Study) -> dict[str, object]:
    plan, fit, scores, data = study.plan, study.fit, study.scores, study.plan.data
    inferred = list(fit.net.hyperpriors)
    return {
        "headline": wording.headline(study),
        "verdict": wording.verdict(study),
        "data": {
            "source": plan.request.data.source,
            "target": data.target_name,
            "log_target": plan.request.log_target,
            "n_train": len(data.X),
            "n_test": len(scores.rows),
            "n_features": len(data.feature_names),
            "classes": data.classes,
        },
        "seed": plan.request.seed,
        "net": describe(fit.net),
        "tuned": ["g_in"] if "g_in" in plan.to_choose and not data.classes else [],
        "inferred": inferred,
        "fits": {"network": {**_scores(study), **asdict(fit.diagnostics)}},
        "agreement": {},
        "scoring": {
            "method": wording.method(study),
            "converged": scores.converged,
            "split": scores.split.kind,
            "splits": {
                own.split.kind: {"rows": len(own.rows), **own.overall()}
                for own in (study.random, *study.others)
            },
        },
        "coverage_by_range": [own._asdict() for own in scores.by_range()],
        "importance": study.importance.to_dict(orient="index"),
        "effects": {
            own.name: {key: getattr(own, key).tolist() for key in own._fields[:4]}
            for own in study.effects
        },
        "mistyped": [
            {"line": line_of(data, row), "column": name, "value": value, "expected": ends}
            for row, name, value, ends, *_ in study.suspects
        ],
        "notes": [*plan.notes, *_remarks(study), *map(str, advice(study))],
        "command": command(plan),
    }


def _scores(study: Study) -> dict[str, object]:
    """Those that the headline quotes."""
    scores, rest = study.scores, study.without_suspects
    found: dict[str, object] = {**scores.overall(), "without_suspects": rest and rest.overall()}
    if names := study.plan.data.classes:
        counts = scores.confusion()
        recalls = [own[k] / own.sum() if own.any() else None for k, own in enumerate(counts)]
        found |= {"recall": dict(zip(names, recalls, strict=True)), "confusion": counts.tolist()}
    return found


def _remarks(study: Study) -> tuple[str, ...]:
    """Without convergence, they are in a warning."""
    return study.fit.diagnostics.messages if study.converged else ()
