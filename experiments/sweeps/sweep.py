"""Running a sweep to its end, in this process or in workers, and ranking its settings."""

from collections.abc import Iterator
from functools import partial

from optuna.trial import TrialState

from hypmetric.errors import InputError
from hypmetric.experiments.records.reading import group, read_trial
from hypmetric.experiments.reports.comparison_tables import ranking_table
from hypmetric.experiments.reports.report import write_report
from hypmetric.experiments.runs.on_slurm import UNSEEN
from hypmetric.experiments.sweeps.board import Entry
from hypmetric.experiments.sweeps.plan import Plan
from hypmetric.experiments.sweeps.status import failure_of, status_of
from hypmetric.experiments.sweeps.summary import ended_trials, write_summary
from hypmetric.experiments.sweeps.work import Work, work_in_a_job
from hypmetric.files.storage import locked
from hypmetric.launching.inside import End
from hypmetric.launching.jobs import Ended, Jobs
from hypmetric.launching.launchers import make_workers
from hypmetric.launching.request import LOCAL, Launch
from hypmetric.launching.slurm import require_none_left_in
from hypmetric.runtime.console import log, showing_status

JOBS = "jobs"
HERE = "here"  # The name of the one worker, if that is this process.


def run_sweep(plan: Plan, launch: Launch) -> str:
    """Run every trial that has not finished, write the report, and return the ranking as text."""
    jobs, purpose, mark = None, str(plan.folder.resolve()), plan.mark()
    if launch.launcher == LOCAL:
        require_none_left_in(plan.folder / JOBS, purpose)
    if not launch.is_in_process:
        jobs = make_workers(launch, plan.device, "--trainer.accelerator cpu", purpose, UNSEEN)
    plan.folder.mkdir(parents=True, exist_ok=True)
    refusal = f"{plan.folder} is in use by another sweep. Wait for it, or choose another --run_dir."
    with locked(plan.folder / ".lock", 0, refusal):
        work = Work.begin(plan)
        if jobs is None:
            _run_here(work)
            return _conclude(work)
        with jobs:
            _supervise(work, jobs, launch.workers, mark)
            ranking = _conclude(work)
            jobs.wind_down()
            return ranking


def _run_here(work: Work) -> None:
    for entry in work.run_trials(HERE):
        if entry.result and entry.result.error:
            log.warning("%s", failure_of(work.plan, entry))
        log.info("%s", status_of(work.plan, work.board.entries(), work.settings_to_come).text)


def _trials_to_start(work: Work) -> int:
    """Count the trials that wait, and those that the search has yet to draw."""
    waiting = sum(entry.state is TrialState.WAITING for entry in work.board.entries())
    return waiting + work.settings_to_come * len(work.plan.seeds)


def _supervise(work: Work, jobs: Jobs, workers: int, mark: str) -> None:
    """Start the workers, and follow them until every trial has ended."""
    count = min(workers, _trials_to_start(work))
    if not count:
        return
    jobs.start(work.plan.folder / JOBS, partial(work_in_a_job, work.plan, mark), count)
    crew, told = _Crew(work, jobs), set[str]()
    with showing_status() as show:
        while True:
            crew.look_after(jobs.poll())
            to_come, entries = work.settings_to_come, work.board.entries()  # In this order, no new trial is missed.
            for warning in _warnings(work.plan, entries):
                if warning not in told:
                    log.warning("%s", warning)
                    told.add(warning)
            show(status_of(work.plan, entries, to_come, jobs.waiting))
            if not to_come and all(entry.result for entry in entries):
                return
            jobs.require_live()


class _Crew:
    """The workers of a sweep. One that dies at work is replaced, and one that is cancelled or gives up is not."""

    def __init__(self, work: Work, jobs: Jobs) -> None:
        self.work, self.jobs = work, jobs
        self._vacancies = 0  # Of workers that died, or that found nothing to do. They are filled if trials wait.

    def look_after(self, ended: list[Ended]) -> None:
        """Hand the trials of workers that are gone to the others, and start workers for them if need be."""
        for job in self.jobs.newly_requeued():  # One whose node has failed could not give its trial back itself.
            self.work.take_back(job)
        for job, end, _ in ended:
            if end is End.FINISHED:
                self._vacancies += 1
            elif end is End.DIED:
                self._note_death(job)
            else:
                self.work.take_back(job)
                if end is End.STOPPED:
                    log.warning("The worker %s was stopped.", job)
        if ended:
            count = min(self._vacancies, _trials_to_start(self.work))
            self._vacancies -= count
            if count:
                self.jobs.add(count)

    def _note_death(self, job: str) -> None:
        its_log = f"Its log is {self.jobs.log_of(job)}."
        log.warning("The worker %s died. %s", job, its_log)
        # One that died before its first trial is not replaced, since the next would die there too.
        if any(entry.worker == job for entry in self.work.board.entries()):
            self._vacancies += 1
        self.work.take_back(job, f"The last was {job}. {its_log}")


def _warnings(plan: Plan, entries: list[Entry]) -> Iterator[str]:
    """Yield what the workers' trials have warned of, and their failures."""
    for entry in entries:
        if entry.result:
            yield from entry.result.warnings
            if entry.result.error:
                yield failure_of(plan, entry)


def _conclude(work: Work) -> str:
    """Write the report, and return the ranking as text."""
    plan, folder = work.plan, work.plan.folder
    write_summary(plan, work.board.entries())
    trials = ended_trials(work.board.entries())
    failed = [trial for trial in trials if trial["error"]]
    if len(failed) == len(trials):
        raise InputError(
            f"Every trial failed. The first, whose log is {folder / failed[0]['log']}: {failed[0]['error']}"
        )
    write_report(folder / "report.html", [folder])
    runs = [read_trial(folder / t["folder"], t["parameters"], plan.varied) for t in trials if not t["error"]]
    ranking = ranking_table(group(runs, plan.varied)).plain()
    why = "summary.csv says why, and names their logs"
    failures = f"\n\n{len(failed)} of {len(trials)} trials failed; {why}." if failed else ""
    leaks = dict.fromkeys(f"\nnote: {run.results['notes'][0]}" for run in runs if run.results["leakage"])
    files = f"Summary: {folder / 'summary.csv'}\nReport: {folder / 'report.html'}"
    return f"{ranking}{''.join(leaks)}{failures}\n\n{files}"
