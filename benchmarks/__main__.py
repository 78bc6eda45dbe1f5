import argparse
import importlib
import re

from benchmarks import harness

SUITES = [
    "core",
    "latency",
    "surveys",
    "exports",
    "trees",
    "mixtures",
    "density",
    "validation",
    "models",
    "typing_tool",
    "shapes",
    "functions",
    "interfaces",
    "recovery",
    "cluster_count",
    "drift",
    "false_discoveries",
    "scale",
    "distributed",
    "plots",
    "server",
]

parser = argparse.ArgumentParser(prog="python -m benchmarks", description="Prints Markdown tables.")
parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(SUITES)}; all by default")
parser.add_argument("-k", metavar="PATTERN", default="", help="run only the cases whose name matches")
options = parser.parse_args()
for suite in options.suites or SUITES:
    module = importlib.import_module(f"benchmarks.{suite}")
    print(f"\n## {module.__doc__.splitlines()[0].rstrip('.')}\n")
    if hasattr(module, "main"):
        module.main(options.k)
        continue
    print(harness.HEADER)
    for case in module.generate_cases():
        if re.search(options.k, case.name):
            print(harness.measure_and_format(case), flush=True)
