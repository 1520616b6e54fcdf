"""A study in words and tables, the same for the terminal and the report."""

import pandas as pd

from bayesnet_fl.theory.tuning import tunable_variances
from bayesnet_fl.workflows.compare.plan import Plan
from bayesnet_fl.workflows.compare.study import Study
from bayesnet_fl.workflows.registry import title
from bayesnet_fl.workflows.report.parts import Table
from bayesnet_fl.workflows.report.phrases import inputs_and_classes, on_classes, rounded
from bayesnet_fl.workflows.scores import LEVEL, TOLERANCE


def verdict(agreement: pd.DataFrame, network_converged: bool) -> str:
    """One sentence on which theory's predictions are closest to the network's."""
    if not network_converged:
        return (
            "The sampled network did not converge, so no theory can be judged against it; raise "
            "--max-seconds or --noise."
        )
    ranked = agreement[agreement["converged"]].sort_values("mean_error")
    if ranked.empty:
        return "No theory converged, so none can be judged; raise --max-seconds or --noise."
    best = ranked.iloc[0]
    # Two distances closer than the Monte Carlo floor could change places on another seed.
    margins = ranked["mean_floor"].clip(lower=best["mean_floor"])
    tied = [
        title(name) for name in ranked.index[ranked["mean_error"] - best["mean_error"] <= margins]
    ]
    distance = f"{best['mean_error']:.1%} and variances {best['var_error']:.1%} from the network's"
    if len(tied) == 1:
        sentence = f"{tied[0]} is closest to the sampled network, with means {distance}"
    else:
        sentence = (
            f"{', '.join(tied[:-1])} and {tied[-1]} are equally close to the sampled network, as "
            f"far as Monte Carlo error can tell, with means at best {distance}"
        )
    sentence += {
        "agrees": f", both within the {TOLERANCE:.0%} that counts as agreement",
        "differs": f", where agreement would need both within {TOLERANCE:.0%}",
        "unresolved": ", though Monte Carlo error leaves agreement unresolved (raise --target-ess)",
    }[best["verdict"]]
    if failed := [title(name) for name in agreement.index[~agreement["converged"]]]:
        sentence += f"; {' and '.join(failed)} did not converge"
    return f"{capitalised(sentence)}."


def capitalised(text: str) -> str:
    return text[0].upper() + text[1:]


def lead_title(study: Study) -> str:
    return "the network" if study.lead == "network" else title(study.lead)


def study_verdict(study: Study) -> str:
    if study.agreement.empty:
        return "No theory is judged, because --fits must name both network and a theory for that."
    return verdict(study.agreement, study.fits["network"].diagnostics.converged)


def headline(study: Study) -> str:
    """How well the network predicts, for a reader who knows no theory."""
    data, y, scores = study.plan.data, study.plan.test[1], study.lead_scores
    caveat = "" if scores["converged"] else ", which did not converge,"
    start = f"On {len(y):,} rows that it had not seen, {lead_title(study)}{caveat}"
    if data.classes:
        return f"{start} {on_classes(data.target_name, scores)}"
    return (
        f"{start} predicts {data.target_name!r} with a typical error (RMSE) of "
        f"{rounded(scores['rmse'])}; always guessing the average gives "
        f"{rounded(scores['naive_rmse'])}. Its {LEVEL:.0%} intervals hold "
        f"{scores['coverage']:.0%} of the true values."
    )


def what_was_read(plan: Plan) -> list[str]:
    data, shape = plan.data, "×".join(map(str, plan.data.X.shape[1:]))
    lines = [
        f"Data: {plan.request.data.source}, predicting {data.target_name!r} from {shape} features; "
        f"{len(data.X):,} training and {len(plan.test[0]):,} test rows, seed {plan.request.seed}."
    ]
    return lines + inputs_and_classes(data)


def network(study: Study) -> str:
    plan, net = study.plan, study.net
    origins = dict.fromkeys(plan.to_tune, " (tuned)")
    if plan.request.infer_noise:
        origins["noise"] = " (posterior median)"
    variances = ", ".join(
        f"{name} {getattr(net, name):.3g}{origins.get(name, '')}"
        for name in tunable_variances(net, plan.data.X)
    )
    layers = "1 hidden layer" if net.depth == 1 else f"{net.depth} hidden layers"
    return (
        f"Network: {type(net).__name__}, {layers} of {net.width} {net.activation} neurons. "
        f"Variances, for standardised data: {variances}."
    )


def tables(study: Study) -> list[Table]:
    judged = [] if study.agreement.empty else [_against_network(study)]
    return [_against_data(study), *judged, _diagnostics(study)]


def _against_data(study: Study) -> Table:
    share, heading = (
        ("accuracy",) * 2 if study.plan.data.classes else ("coverage", f"in {LEVEL:.0%}")
    )
    meaning = "RMSE is in the target's units. Next is the share of true values inside the interval."
    if study.plan.data.classes:
        meaning = "elpd and RMSE are for the classes written as ±1 or one-hot."
    return Table(
        "Which predicts the test data best?",
        "elpd is the log predictive density, summed over test rows: higher is better. ± is one "
        f"standard error. The weight is the fit's share in the best blend of all. {meaning}",
        ["fit", "elpd", "behind by", "weight", "RMSE", heading, "converged"],
        [
            [
                str(name),
                f"{row['elpd']:.1f} ± {row['se']:.1f}",
                f"{-row['elpd_diff']:.1f} ± {row['dse']:.1f}" if row["rank"] else "",
                f"{row['weight']:.2f}",
                f"{row['rmse']:.4g}",
                f"{row[share]:.1%}",
                _yes_or_no(row["converged"]),
            ]
            for name, row in study.comparison.iterrows()
        ],
    )


def _against_network(study: Study) -> Table:
    return Table(
        "Which theory predicts the network best?",
        "Relative distance from the sampled network, and in brackets what Monte Carlo error alone "
        f"would give. To agree, mean and variance must both be within {TOLERANCE:.0%}.",
        ["theory", "mean", "variance", "hidden kernel", "verdict"],
        [
            [
                str(name),
                *(
                    f"{row[f'{quantity}_error']:.1%} ({row[f'{quantity}_floor']:.1%})"
                    for quantity in ("mean", "var", "kernel")
                ),
                row["verdict"],
            ]
            for name, row in study.agreement.iterrows()
        ],
    )


def _diagnostics(study: Study) -> Table:
    rows = []
    for name, fit in study.fits.items():
        checks = fit.diagnostics
        mixing = ["", ""] if checks.r_hat is None else [f"{checks.r_hat:.3f}", f"{checks.ess:.0f}"]
        seconds = f"{sum(checks.seconds.values()):.1f}"
        rows.append(
            [name, f"{fit.readout_norm:.3g}", *mixing, seconds, _yes_or_no(checks.converged)]
        )
    return Table(
        "How was each fit reached?",
        "Q is the squared norm of the readout weights. R-hat is near 1 if the chains agree, and "
        "ESS counts their effective draws; both are for the worst monitored quantity. Adaptation "
        "has a looser rule of convergence than the network, which its note gives.",
        ["fit", "Q", "R-hat", "ESS", "seconds", "converged"],
        rows,
    )


def _yes_or_no(converged: bool) -> str:
    return "yes" if converged else "NO"
