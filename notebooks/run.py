"""Run the notebooks, each in a fresh kernel. A failed assertion or a warning is a failure.

python notebooks/run.py [--reduced | --update] [--jobs N] [NAME ...]
"""

import argparse
import base64
import io
import os
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.metadata import version
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError
from PIL import Image
from traitlets.config import Config

FOLDER = Path(__file__).resolve().parent
GALLERY = FOLDER.parent / "docs" / "figures"


def run(path: Path, update: bool) -> bool:
    notebook, started = nbformat.read(path, as_version=4), time.perf_counter()
    metadata = dict(notebook.metadata)
    with tempfile.TemporaryDirectory() as private:
        # The kernel is reached through files in a private folder, so that it opens no port.
        sockets = {} if os.name == "nt" else {"transport": "ipc", "ip": f"{private}/kernel"}
        client = NotebookClient(
            notebook,
            config=Config(KernelManager=Config(sockets)),
            record_timing=False,
            resources={"metadata": {"path": FOLDER}},
        )
        try:
            client.execute()
        except CellExecutionError as error:
            print(f"{path.name} FAILED: {error}", flush=True)
            return False
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    if warned := [output.text for output in outputs if output.get("name") == "stderr"]:
        print(f"{path.name} FAILED, since it warned:", *warned, sep="\n", flush=True)
        return False
    print(f"{path.name}: {time.perf_counter() - started:.0f} s", flush=True)
    if update:
        notebook.metadata = metadata
        for cell in notebook.cells:
            drop_progress_bars(cell)
            keep_figure(cell)
        nbformat.write(notebook, path)
    return True


def drop_progress_bars(cell: nbformat.NotebookNode) -> None:
    """A finished bar leaves an empty widget, which GitHub would show as text."""
    if cell.cell_type == "code":
        cell.outputs = [
            output
            for output in cell.outputs
            if output.get("data", {}).get("text/plain") not in ("", "Output()")
        ]


def keep_figure(cell: nbformat.NotebookNode) -> None:
    """Shrink a cell's picture, and copy it to the gallery under the name in the cell's metadata."""
    for output in cell.get("outputs", ()):
        if encoded := output.get("data", {}).get("image/png"):
            picture, small = Image.open(io.BytesIO(base64.b64decode(encoded))), io.BytesIO()
            few_colours = picture.convert("RGB").quantize(256, Image.Quantize.FASTOCTREE)
            few_colours.save(small, "png", optimize=True)
            output.data["image/png"] = base64.b64encode(small.getvalue()).decode()
            if "figure" in cell.metadata:
                (GALLERY / f"{cell.metadata.figure}.png").write_bytes(small.getvalue())


def main() -> None:
    paths = {path.stem: path for path in sorted(FOLDER.glob("*.ipynb"))}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=list(paths), help="by default, all")
    parser.add_argument("--jobs", type=int, default=1, help="how many to run at once")
    size = parser.add_mutually_exclusive_group()
    size.add_argument("--reduced", action="store_true", help="shrink the slowest simulations")
    size.add_argument("--update", action="store_true", help="save the outputs and the gallery")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(paths):
        parser.error(f"there is no notebook {unknown.pop()}. There are {', '.join(paths)}.")
    if arguments.reduced:
        os.environ["NOTEBOOKS_REDUCED"] = "1"
        # What is left is mostly compilation, which XLA's older code generator halves.
        if version("jax").startswith("0.10."):
            os.environ.setdefault("XLA_FLAGS", "--xla_cpu_use_fusion_emitters=false")
    with ThreadPoolExecutor(arguments.jobs) as pool:
        chosen = [paths[name] for name in arguments.names]
        passed = list(pool.map(partial(run, update=arguments.update), chosen))
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
