import argparse
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import machine, summary, workloads
from benchmarks.client import ServerError
from benchmarks.context import Context
from benchmarks.group_problems import GROUP_PROBLEMS
from benchmarks.joint_problems import JOINT_PROBLEMS
from benchmarks.peers.field import Field
from benchmarks.problems import PROBLEMS
from benchmarks.report import Table
from benchmarks.server import serve
from benchmarks.suites import SUITES, Section
from benchmarks.suites.groups import MANY_LEVELS

NAMES = (*workloads.NAMES, *(problem.name for problem in (*PROBLEMS, *JOINT_PROBLEMS, *GROUP_PROBLEMS)), MANY_LEVELS)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description="Time glmserve beside other libraries.")
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"{', '.join(SUITES)} (default: all)")
    parser.add_argument("--rows", type=int, default=1_000_000, metavar="N", help="rows of the large workloads")
    parser.add_argument("--only", action="append", choices=NAMES, metavar="WORKLOAD", help=", ".join(NAMES))
    parser.add_argument("--no-peers", action="store_true", help="time the service alone")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.suites if name not in SUITES]:
        parser.error(f"no suite is named {unknown[0]!r}; choose from {', '.join(SUITES)}")
    return arguments


def run_section(section: Section, context: Context, results: list[summary.Result]) -> bool:
    """Prints a section's tables. A refused request ends the section, not the run."""
    try:
        for table in section(context):
            if not isinstance(table, Table):
                results.append(table)
            elif table.rows:
                print(table.markdown(), flush=True)
    except ServerError as error:
        print(f"**{section.__name__} failed:** {error}\n", flush=True)
        return False
    finally:
        context.client.delete_created()
    return True


def main() -> int:
    arguments = parse_arguments()
    sections = [section for name in arguments.suites or SUITES for section in SUITES[name]]
    results: list[summary.Result] = []
    print(f"# glmserve benchmarks\n\n{machine.describe()}", flush=True)
    with TemporaryDirectory(prefix="glmserve-bench-") as folder, serve(Path(folder)) as server:
        field = Field(Path(folder), enabled=not arguments.no_peers)
        context = Context(server, arguments.rows, tuple(arguments.only or NAMES), field, Path(folder))
        failures = sum(not run_section(section, context, results) for section in sections)
    print(f"## Results\n\n{summary.markdown(results)}")
    if len(sys.argv) == 1 and not failures:
        summary.write(results, machine.describe())
    return 1 if failures else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except ServerError as error:
        sys.exit(str(error))
