"""Reading saved fits."""

import os
from pathlib import Path

from bayesnet_fl.fit import Fit, archive
from bayesnet_fl.forks import check_not_forked
from bayesnet_fl.netcdf import reading, restored
from bayesnet_fl.networks import Network
from bayesnet_fl.networks.base import check_network
from bayesnet_fl.theory.given_kernel import ProcessFit
from bayesnet_fl.workflows.registry import FITTERS


def load(path: str | os.PathLike[str], *, net: Network | None = None) -> Fit:
    """Read a file written by `Fit.save`. Loading runs no code from the file.

    A file that does not match its checksum is refused.

    Args:
        path: The file.
        net: The network that was fitted. Needed only if it holds Python code, such as an
            activation of your own, since files hold none.
    """
    check_not_forked()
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
    raise ValueError(
        f"{file} holds a kind of fit that this release lacks, {kind!r}. Upgrade bayesnet-fl."
    )
