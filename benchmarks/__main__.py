"""Time gnnpipe beside its peers. The status is 1 if a contender fails or the work is not equal."""

import argparse
from contextlib import closing

from benchmarks import report, results
from benchmarks.folders import ROOT
from benchmarks.results import Result, Score, duration
from benchmarks.runner import Runner
from benchmarks.suite import Case, cases_of, in_running_order, suite_names

SECONDS, QUICK_SECONDS = 0.5, 0.1  # per contender and case


def show_score(label: str, score: Score) -> None:
    print(f"  => {label}: {score.shown}  {score.verdict}", flush=True)


def show(case: Case, result: Result) -> None:
    for name, timing in result.timings.items():
        work = ", ".join(f"{count:,.0f} {key}" for key, count in timing.work.items())
        peak = "" if timing.peak_mb is None else f"; peak {timing.peak_mb:,.0f} MB"
        print(f"  {name:<30}{duration(timing.seconds):>10} {timing.calls:>6} calls  {work}{peak}")
    for name, fault in result.faults.items():
        print(f"  FAILED {name}: {fault}")
    if score := results.ratio(case, result):
        show_score(f"against {score.name}", score)
        if finished := results.all_read(result, score):
            show_score("with every field read", finished)
    for figure in results.figures(case, result):
        show_score(figure.name, figure)


def run(suites: list[str], substrings: list[str], quick: bool) -> int:
    ran: list[Result] = []
    with closing(Runner(QUICK_SECONDS if quick else SECONDS)) as runner:
        for suite in suites:
            cases, measured = cases_of(suite), {}
            for case in in_running_order(cases):
                title = f"{suite}: {case.name}" + (f" ({case.group.name})" if case.group else "")
                if not all(part in title for part in substrings) or (quick and case.slow):
                    continue
                print(title if case.available else f"{title}: skipped, no data", flush=True)
                if case.available:
                    result = measured[case.name] = runner.run(suite, case)
                    show(case, result)
                    if not quick:
                        results.save(suite, case, result, runner.versions)
            for mean in results.means(cases, measured):
                show_score(mean.name, mean)
            ran += measured.values()
    failed = sum(bool(result.faults) for result in ran)
    print(f"{len(ran)} cases, {failed} failed")
    return 1 if failed or not ran else 0


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=", ".join(suite_names()))
    parser.add_argument(
        "-k",
        action="append",
        default=[],
        metavar="SUBSTRING",
        help="only cases with this in their name or group; repeat it to narrow further",
    )
    parser.add_argument("--quick", action="store_true", help="fewer calls, no slow cases, unsaved")
    parser.add_argument("--report", action="store_true", help="only update docs/performance.md")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(suite_names()):
        parser.error(f"no suite {sorted(unknown)}: choose from {suite_names()}")
    if options.report:
        report.write(ROOT / "docs" / "performance.md")
        return 0
    return run(options.suites or suite_names(), options.k, options.quick)


if __name__ == "__main__":
    raise SystemExit(main())
