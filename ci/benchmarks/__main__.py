"""Measure ctk against doing the same by hand, and print the table."""

import argparse
import json
import sys
from functools import partial
from pathlib import Path

from benchmarks import (
    allocation,
    changes,
    growth,
    on_the_cluster,
    other_ways,
    pack,
    report,
    scaling,
    staging,
    sweep,
    with_ctk,
)
from benchmarks.bench import FULL, SMALL, open_bench

CASES = (
    "build",
    "rebuild",
    "ship",
    "loop",
    "disk",
    "alloc",
    "sweep",
    "pack",
    "noop",
    "edit",
    "import",
    "memory",
    "scale",
    "growth",
    "stage",
    "remote",
)
OTHER_SIDES = {
    "hand": other_ways.measure_by_hand,
    "tuned": other_ways.measure_tuned,
    "docker": other_ways.measure_docker_route,
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("ci/benchmark", description=__doc__)
    parser.add_argument("--small", action="store_true", help="small inputs, to try the benchmark")
    parser.add_argument("--only", nargs="+", choices=CASES, default=CASES, help="these cases")
    parser.add_argument("--skip", nargs="+", choices=OTHER_SIDES, default=(), help="these sides")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every sample here")
    parser.add_argument(
        "--reuse", type=Path, metavar="FILE", help="take the skipped sides from an earlier --json"
    )
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    same_project = [allocation.measure, sweep.measure, changes.measure]
    steps = [
        partial(with_ctk.measure, more=same_project),
        pack.measure,
        scaling.measure,
        growth.measure,
        staging.measure,
    ]
    steps += [step for side, step in OTHER_SIDES.items() if side not in arguments.skip]
    steps.append(on_the_cluster.measure)  # last, since it changes the site
    reused = json.loads(arguments.reuse.read_text()) if arguments.reuse else {}
    with open_bench(SMALL if arguments.small else FULL, arguments.only) as bench:
        try:
            for step in steps:
                step(bench)
        finally:  # a step that fails does not cost the figures of the others
            for name, samples in reused.items():
                if name.partition(".")[0] in arguments.skip:
                    bench.figures.samples.setdefault(name, samples)
            print(report.render(bench.figures, bench.cases))
            if arguments.json:
                arguments.json.write_text(json.dumps(bench.figures.samples, indent=1) + "\n")
    if arguments.small:
        print("The targets are set for the full size.", file=sys.stderr)


main()
