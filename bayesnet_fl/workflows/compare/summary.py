"""A study as the contents of summary.json."""

from dataclasses import asdict

from bayesnet_fl.networks.description import describe
from bayesnet_fl.workflows.compare import wording
from bayesnet_fl.workflows.compare.advice import advice
from bayesnet_fl.workflows.compare.plan import command
from bayesnet_fl.workflows.compare.study import Study


def summary(study: Study) -> dict[str, object]:
    data, request = study.plan.data, study.plan.request
    scores, distances = (t.to_dict(orient="index") for t in (study.comparison, study.agreement))
    inferred = list(study.fits[study.lead].net.hyperpriors)
    return {
        "headline": wording.headline(study),
        "verdict": wording.study_verdict(study),
        "data": {
            "source": request.data.source,
            "target": data.target_name,
            "n_train": len(data.X),
            "n_test": len(study.plan.test[0]),
            "n_features": len(data.feature_names),
            "classes": data.classes,
        },
        "seed": request.seed,
        "net": describe(study.net),
        "tuned": [name for name in study.plan.to_tune if name not in inferred],
        "inferred": inferred,
        "fits": {
            name: {**scores[name], "readout_norm": fit.readout_norm, **asdict(fit.diagnostics)}
            for name, fit in study.fits.items()
        },
        "agreement": distances,
        "notes": [*study.plan.notes, *study.notes, *map(str, advice(study))],
        "command": command(study.plan),
    }
