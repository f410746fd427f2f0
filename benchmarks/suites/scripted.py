"""One problem over HTTP, against peers that each run a script."""

from collections.abc import Iterator

from benchmarks import report
from benchmarks.client import Json, deviance_of, json_request
from benchmarks.context import Context
from benchmarks.group_problems import GroupProblem
from benchmarks.joint_problems import JointProblem
from benchmarks.peers.scripted import PeerFit, fit_with
from benchmarks.report import Table
from benchmarks.summary import Result

MEMORY_ALLOWANCE = 2**30
MOST_SECONDS = 120


def _reached(reply: Json) -> float:
    (fit,) = reply["fits"].values()
    return -2 * fit["statistics"]["log_likelihood"] if "random_effects" in fit else deviance_of(reply)


def compared(
    problem: JointProblem | GroupProblem, script: str, heading: str, context: Context
) -> Iterator[Table | Result]:
    frame = problem.generate(context.rows)
    request = json_request("/fit", {**problem.request(), "dataset_id": context.client.upload(frame)})
    ours = context.client.best(request)
    beyond = context.server.peak_memory(lambda: context.client.send(request)) - int(frame.estimated_size())
    frame.to_numpy().T.copy().tofile(matrix := context.folder / "joint.f8")
    reached, best, rows = _reached(ours.value), ("no peer", PeerFit()), []
    fields = [",".join(frame.columns), problem.request()["formula"], problem.request().get("family", "gaussian")]
    for peer in problem.peers if context.field.enabled else ():
        # A peer need not go on once it is slower than the fastest so far.
        own = fit_with(peer, script, matrix, fields, 10 + (best[1].seconds or MOST_SECONDS))
        gap = None if own.deviance is None else (own.deviance - reached) / abs(reached)
        fault = own.fault or ("" if (gap or 0) <= problem.tolerance else "stopped short of the optimum")
        if not fault and (own.seconds or 0) < (best[1].seconds or MOST_SECONDS):
            best = peer, own
        ratio = report.times(report.ratio(own.seconds, ours.seconds))
        rows.append([peer, report.duration(own.seconds), ratio, report.difference(gap), fault])
    title, (name, fastest) = f"{problem.title}, {frame.height:,} rows", best
    against, ratio = f"{report.duration(fastest.seconds)} {name}", report.ratio(fastest.seconds, ours.seconds)
    yield Result(heading, title, report.duration(ours.seconds), against, ratio, problem.target)
    memory = report.judged(f"{report.size(beyond)} of {report.size(MEMORY_ALLOWANCE)}", beyond <= MEMORY_ALLOWANCE)
    yield Table(
        title,
        f"All with standard errors. The peak PSS of all the server's processes, less the dataset's size, is {memory}.",
        ["Library", "Time", f"Ratio (≥ {problem.target}×)", "Excess deviance", "Not counted"],
        [["glmserve", report.duration(ours.seconds), "", "", ""], *rows],
    )
