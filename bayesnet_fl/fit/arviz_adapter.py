"""The only module that imports ArviZ. It serves 0.23 and 1.x alike."""

import warnings
from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesnet_fl.fit.diagnostics import Diagnostics


@cache
def _arviz() -> Any:
    with warnings.catch_warnings():
        # 0.23 announces 1.x on import, which users of Python 3.11 cannot install.
        warnings.filterwarnings("ignore", r"\s*ArviZ is undergoing", FutureWarning)
        import arviz
    return arviz


def _is_legacy() -> bool:
    return _arviz().__version__.startswith("0.")


def inference_data(
    groups: Mapping[str, Mapping[str, Any]], diagnostics: Diagnostics, **details: Any
) -> Any:
    """Build ArviZ data from {group: {variable: (axes, values)}}, sharing no memory with them."""
    attributes = {
        "inference_library": "bayesnet-fl",
        "converged": int(diagnostics.converged),
        "messages": " ".join(diagnostics.messages),
        **details,
    }
    datasets = {}
    for name, variables in groups.items():
        dataset = xr.Dataset(variables, attrs=attributes).copy(deep=True)
        coordinates = {axis: np.arange(size) for axis, size in dataset.sizes.items()}
        datasets[name] = dataset.assign_coords(coordinates)
    if _is_legacy():
        return _arviz().InferenceData(attrs=attributes, **datasets)
    return xr.DataTree.from_dict({"/": xr.Dataset(attrs=attributes), **datasets})


def rank_by_elpd(pointwise: Mapping[Any, np.ndarray]) -> pd.DataFrame:
    """Rank models by their log densities of the same held-out points, with `arviz.compare`.

    Returns:
        rank, elpd, se, elpd_diff (at most 0), dse and the stacking weight, best model first.
    """
    names, values = list(pointwise), np.array(list(pointwise.values()))
    elpd, se = values.sum(axis=1), np.sqrt(values.shape[1] * values.var(axis=1))
    if len(names) == 1:
        table = pd.DataFrame({"elpd_diff": 0.0, "dse": 0.0, "weight": 1.0}, index=[0])
    else:
        # Stacking exponentiates the densities. Taking out each point's best keeps them from
        # underflowing, and changes no difference and no weight.
        models = dict(enumerate(map(_elpd_data, values - values.max(axis=0))))
        options = {} if _is_legacy() else {"round_to": "none"}
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The inplace keyword")  # ArviZ 0.23 on pandas 3.1.
            table = _arviz().compare(models, method="stacking", **options)
    order = table.index.to_numpy(dtype=int)
    columns = {
        "rank": np.arange(len(names)),
        "elpd": elpd[order],
        "se": se[order],
        # The two generations give this opposite signs.
        "elpd_diff": 0.0 - np.abs(table["elpd_diff"].to_numpy(dtype=float)),
        "dse": table["dse"].to_numpy(dtype=float),
        "weight": table["weight"].to_numpy(dtype=float),
    }
    return pd.DataFrame(columns, index=[names[model] for model in order])


def _elpd_data(values: np.ndarray) -> Any:
    """Held-out densities need no importance weights, so they pass as exact leave-one-out."""
    pointwise = xr.DataArray(values, dims="point")
    elpd, se = float(values.sum()), float(np.sqrt(len(values) * values.var()))
    shared = {"n_samples": 1, "n_data_points": len(values), "warning": False}
    if _is_legacy():
        # 0.23 reads these fields by position.
        fields = {"elpd_loo": elpd, "se": se, "p_loo": 0.0, **shared, "loo_i": pointwise}
        return _arviz().ELPDData({**fields, "scale": "log"})
    return _arviz().ELPDDataLOO(
        elpd=elpd, se=se, p=0.0, good_k=None, elpd_i=pointwise, scale="log", **shared
    )
