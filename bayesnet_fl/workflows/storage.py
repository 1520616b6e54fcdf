"""Reading saved fits."""

import os
from pathlib import Path

from bayesnet_fl.fit import Fit, archive
from bayesnet_fl.netcdf import reading, restored
from bayesnet_fl.networks import Network
from bayesnet_fl.networks.base import check_network
from bayesnet_fl.theory.given_kernel import ProcessFit
from bayesnet_fl.workflows.registry import FITTERS


def load(path: str | os.PathLike[str], *, net: Network | None = None) -> Fit:
    """Read a file written by `Fit.save`. Loading runs no code from the file.

    Args:
        path: The file.
        net: The network that was fitted. Needed only if it has a Python activation, which files
            do not hold.
    """
    file = Path(path).expanduser()
    if net is not None:
        check_network(net)
    with reading(file):
        kind, shared, own = archive.read(file, net)
        if kind == ProcessFit.KIND:
            return ProcessFit(**shared)
        for fitter in FITTERS.values():
            for made in fitter.kinds:
                if kind == made.KIND:
                    return made(**shared, **restored(made.STORED, own), fitter=fitter.function)
    raise ValueError(f"{file} holds a fit of a kind unknown here, {kind!r}. Upgrade bayesnet-fl.")
