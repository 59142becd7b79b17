"""Print the tables of docs/benchmarks.md."""

import argparse
import sys
from importlib import import_module

from .chart import draw_chart
from .harness import COLUMNS, measure, silence, table_line, write_table

GROUPS = [
    "counts",
    "integration",
    "graph",
    "graph_million",
    "counts_to_graph",
    "genes",
    "samples",
    "pca",
    "shapes",
    "small",
    "batch",
    "n_pcs",
    "distances",
    "factors",
    "files",
    "scripts",
    "meaning",
    "disk",
    "tables",
]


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
    silence()
    disagreed = False
    for group in options.groups or GROUPS:
        print("", table_line(COLUMNS), sep="\n")
        rows = []
        for case in import_module(f".{group}", __package__).CASES:
            if options.only in case.name:
                rows += (measured := measure(case, first_peer_only=options.quick))
                print(*map(table_line, measured), sep="\n", flush=True)
        disagreed |= any("disagrees" in cell for row in rows for cell in row)
        if options.write:
            write_table(group, COLUMNS, rows)
    if options.write:
        draw_chart()
    sys.exit("Some answers disagree." if disagreed else 0)


if __name__ == "__main__":
    main()
