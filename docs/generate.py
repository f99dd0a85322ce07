"""Redraws the manual's pictures, and reruns the notebooks."""

from pathlib import Path

import nbclient
import nbformat

import jaxnpu as npu

PICTURES = {
    "layout": ((20, 40), "NZ"),
    "image": ((1, 3, 224, 224), "NC1HWC0"),
    "weight": ((20, 18, 3, 3), "FRACTAL_Z"),
}

if __name__ == "__main__":
    docs = Path(__file__).parent
    for name, (shape, format) in PICTURES.items():
        npu.plot.layout(npu.zeros(shape, "float16", format=format)).savefig(docs / f"{name}.png")
    for path in sorted(docs.with_name("notebooks").glob("*.ipynb")):
        nbformat.write(nbclient.execute(nbformat.read(path, as_version=4), record_timing=False), path)
