"""What may be wrong with a study, and what to do about it."""

from bayesnet_fl.workflows.compare.study import Study
from bayesnet_fl.workflows.compare.wording import capitalised, lead_title
from bayesnet_fl.workflows.pipeline import WILD_ROWS
from bayesnet_fl.workflows.registry import title
from bayesnet_fl.workflows.report.parts import Advice
from bayesnet_fl.workflows.scores import LEVEL, has_skill, is_off, negative_bounds


def advice(study: Study) -> list[Advice]:
    return [
        *_on_convergence(study),
        *_on_predictions(study),
        *map(_on_tuning, study.tuning_messages),
    ]


def _on_convergence(study: Study) -> list[Advice]:
    noise = float(f"{max(10 * study.net.noise, 0.01):.1g}")
    return [
        Advice(
            f"{capitalised(title(name))} did not converge, so its numbers may be off. "
            + " ".join(fit.diagnostics.messages),
            "Raise --max-seconds, or make the posterior easier: with fewer --train rows, a larger "
            f"--width, or more noise, such as --noise {noise:g}.",
        )
        for name, fit in study.fits.items()
        if not fit.diagnostics.converged
    ]


def _on_predictions(study: Study) -> list[Advice]:
    data, y, scores = study.plan.data, study.plan.test[1], study.lead_scores
    found, subject = [], capitalised(lead_title(study))
    if data.classes:
        if is_off(scores["accuracy"], scores["confidence"], len(y)):
            problem = (
                f"{subject} gives its chosen class a probability of {scores['confidence']:.0%} "
                f"on average, but is right in {scores['accuracy']:.0%} of the test rows."
            )
            found.append(Advice(problem, "Use the probabilities to rank rows, not as odds."))
    else:
        if is_off(scores["coverage"], LEVEL, len(y)):
            problem = (
                f"{subject}'s {LEVEL:.0%} intervals are too "
                f"{'narrow' if scores['coverage'] < LEVEL else 'wide'}: they hold "
                f"{scores['coverage']:.0%} of the test rows."
            )
            remedy = "Raise --train, transform a skewed target, or " + (
                "try another --activation."
                if study.plan.request.infer_noise
                else "use --noise infer."
            )
            found.append(Advice(problem, remedy))
        lower = study.fits[study.lead].predict(study.plan.test[0]).interval(LEVEL)[0]
        if problem := negative_bounds(data.y, lower):
            found.append(Advice(problem, "Use `bayesnet-fl fit` with --log-target."))
    if has_skill(scores) is False:
        problem = f"{subject} predicts hardly better than a constant guess."
        found.append(Advice(problem, "Check --target and the input columns, or raise --train."))
    return found


def _on_tuning(message: str) -> Advice:
    if message.startswith(WILD_ROWS):
        return Advice(message, "Correct the value. If it is right, give its column's logarithm.")
    if "mean field" in message:
        return Advice(message, "Set --g-out yourself.")
    if "`noise`" in message:
        return Advice(message, "The intervals may then be a little off; --noise sets it yourself.")
    return Advice(message, "If the predictions are poor, set --g-in, --g-out and --g-bias.")
