"""Draw each page's picture from the example that opens it: `python docs/make_figures.py [page ...]`."""

import os
import re
import sys
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import scanpy as sc
from PIL import Image

DOCS = Path(__file__).resolve().parent
OPENING = re.compile(r"```python\n(.*?)```\s+!\[[^\]]*\]\((?:docs/)?_static/(\w+)\.png\)", re.DOTALL)

if __name__ == "__main__":
    plt.switch_backend("agg")
    sc.settings.autoshow = False
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        for page in [DOCS.parent / "README.md", *sorted(DOCS.glob("*.md"))]:
            found = OPENING.search(page.read_text("utf-8"))
            if found and "```" not in found[1] and page.stem in (sys.argv[1:] or [page.stem]):
                exec(found[1], {})
                plt.gcf().savefig(path := DOCS / "_static" / f"{found[2]}.png", dpi=130)
                Image.open(path).convert("RGB").quantize(256).save(path, optimize=True)
                plt.close("all")
        os.chdir(DOCS)
