"""Write the table of what tests find in data with no effect: `python -m benchmarks.false_positives`."""

import argparse
from importlib import import_module

import scanpy as sc

from .harness import silence, table_line, write_table
from .rates import Rate

MODULES = ["association_rates", "group_rates"]
COLUMNS = ["call", "data", "runs", "should be", "no effect", "real effect"]
_FORMATS = {"%": ".1%", "accuracy": ".2f"}
_SEED = 1  # The tests use another.


def cases() -> list[Rate]:
    return [case for module in MODULES for case in import_module(f".{module}", __package__).CASES]


def row(case: Rate) -> list[str]:
    style = _FORMATS[case.unit]
    null = case.mean(case.runs, has_effect=False, seed=_SEED)
    real = None if case.is_withheld else case.mean(case.runs // 4, has_effect=True, seed=_SEED)
    found = f"{null:{style}}" + " **too high**" * case.is_limit
    return [
        case.call,
        case.data,
        str(case.runs),
        f"{case.nominal:{style}}",
        found,
        "" if real is None else f"{real:{style}}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.false_positives", description=__doc__)
    parser.add_argument(
        "--only", default="", help="run the cases whose text contains this, and write nothing"
    )
    only = parser.parse_args().only
    silence()
    sc.settings.verbosity = "error"
    rows = []
    for case in (case for case in cases() if only in f"{case.call} {case.data}"):
        rows.append(row(case))
        print(table_line(rows[-1]), flush=True)
    if not only:
        write_table("false_positives", COLUMNS, rows)


if __name__ == "__main__":
    main()
