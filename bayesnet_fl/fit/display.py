"""A fit as terminals and notebooks show it."""

from html import escape
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from bayesnet_fl.fit.base import Fit


def as_text(fit: "Fit") -> str:
    head = f"Fit({fit.KIND}, {len(fit.problem.X):,} training points, {_status(fit)})"
    return "\n  ".join([head, repr(fit.net), *fit.diagnostics.messages])


def as_html(fit: "Fit") -> str:
    checks, problem = fit.diagnostics, fit.problem
    data = (
        f"{len(problem.X):,} training points of {'×'.join(map(str, problem.X.shape[1:]))} features"
    )
    rows = {
        "Status": _status(fit),
        "Network": repr(fit.net),
        "Data": data + (f", predicting {fit.target_name}" if fit.target_name else ""),
        "Seconds": f"{sum(checks.seconds.values()):.3g}",
        "Notes": " ".join(checks.messages),
    }
    left = 'style="text-align: left"'
    body = "".join(
        f"<tr><th {left}>{name}</th><td {left}>{escape(text)}</td></tr>"
        for name, text in rows.items()
        if text
    )
    border = "" if checks.converged else ' style="border-left: 4px solid #b00020"'
    # The class keeps a notebook from reading dollar signs in a name as mathematics.
    return (
        f'<table class="tex2jax_ignore mathjax_ignore"{border}>'
        f"<caption {left}><b>Fit: {fit.KIND}</b></caption>{body}</table>"
    )


def _status(fit: "Fit") -> str:
    checks = fit.diagnostics
    status = "converged" if checks.converged else "NOT CONVERGED"
    if checks.r_hat is None:
        return status
    return f"{status} (R-hat {checks.r_hat:.3f}, ESS {checks.ess:.0f})"
