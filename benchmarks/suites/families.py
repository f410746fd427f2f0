"""Ordinal, zero-inflated, beta, dispersion and quantile models over HTTP, against R's packages and statsmodels."""

from collections.abc import Iterator

from benchmarks import deviance, report
from benchmarks.client import deviance_of, json_request
from benchmarks.context import Context
from benchmarks.joint_problems import JOINT_PROBLEMS, JointProblem
from benchmarks.peers.joint import PeerFit, fit_with
from benchmarks.report import Table
from benchmarks.summary import Result

MEMORY_ALLOWANCE = 2**30
MOST_SECONDS = 120


def _compared(problem: JointProblem, context: Context) -> Iterator[Table | Result]:
    frame = problem.generate(context.rows)
    request = json_request("/fit", {**problem.request(), "dataset_id": context.client.upload(frame)})
    ours = context.client.best(request)
    beyond = context.server.peak_memory(lambda: context.client.send(request)) - int(frame.estimated_size())
    frame.to_numpy().T.copy().tofile(matrix := context.folder / "joint.f8")
    reached, best, rows = deviance_of(ours.value), ("no peer", PeerFit()), []
    for peer in problem.peers if context.field.enabled else ():
        # A peer need not go on once it is slower than the fastest so far.
        own = fit_with(peer, matrix, frame.width, 1 + (best[1].seconds or MOST_SECONDS))
        gap = None if own.deviance is None else (own.deviance - reached) / abs(reached)
        fault = own.fault or ("" if (gap or 0) <= deviance.TOLERANCE else "stopped short of the optimum")
        if not fault and (own.seconds or 0) < (best[1].seconds or MOST_SECONDS):
            best = peer, own
        ratio = report.times(report.ratio(own.seconds, ours.seconds))
        rows.append([peer, report.duration(own.seconds), ratio, report.difference(gap), fault])
    title, (name, fastest) = f"{problem.title}, {frame.height:,} rows", best
    against, ratio = f"{report.duration(fastest.seconds)} {name}", report.ratio(fastest.seconds, ours.seconds)
    yield Result("Models with several predictors", title, report.duration(ours.seconds), against, ratio, problem.target)
    memory = report.judged(f"{report.size(beyond)} of {report.size(MEMORY_ALLOWANCE)}", beyond <= MEMORY_ALLOWANCE)
    yield Table(
        title,
        f"All with standard errors. The peak PSS of all the server's processes, less the dataset's size, is {memory}.",
        ["Library", "Time", f"Ratio (≥ {problem.target}×)", "Excess deviance", "Not counted"],
        [["glmserve", report.duration(ours.seconds), "", "", ""], *rows],
    )


def several_predictors(context: Context) -> Iterator[Table | Result]:
    for problem in JOINT_PROBLEMS:
        if problem.name in context.selected:
            yield from _compared(problem, context)
            context.client.delete_created()


SECTIONS = (several_predictors,)
