"""Print the tables of docs/benchmarks.md."""

import argparse
import os
import sys
import warnings
from importlib import import_module

from .harness import COLUMNS, TABLES, measure, table_line

GROUPS = ["pca", "shapes", "batch", "n_pcs", "distances", "factors", "disk", "tables", "others"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"any of {', '.join(GROUPS)}; by default, all")
    parser.add_argument("--only", default="", help="run the cases whose name contains this")
    parser.add_argument("--quick", action="store_true", help="time only the peer that the target names")
    parser.add_argument("--write", action="store_true", help="replace the tables in the docs")
    options = parser.parse_args()
    if unknown := set(options.groups) - set(GROUPS):
        parser.error(f"unknown groups: {', '.join(unknown)}")
    if options.write and (options.only or options.quick):
        parser.error("--write needs whole tables: leave out --only and --quick")
    warnings.simplefilter("ignore")
    os.environ.update(TQDM_DISABLE="1", MPLBACKEND="agg")
    disagreed = False
    for group in options.groups or GROUPS:
        lines = [table_line(COLUMNS), table_line(["---"] * len(COLUMNS))]
        print("", *lines, sep="\n")
        for case in import_module(f".{group}", __package__).CASES:
            if options.only in case.name:
                rows = [table_line(row) for row in measure(case, first_peer_only=options.quick)]
                print(*rows, sep="\n", flush=True)
                lines += rows
        disagreed |= any("disagrees" in line for line in lines)
        if options.write:
            (TABLES / f"{group}.md").write_text("\n".join(lines) + "\n", encoding="utf-8")
    sys.exit("Some answers disagree." if disagreed else 0)


if __name__ == "__main__":
    main()
