"""Tells whether a robot policy does the job, safely. The names below load on first use."""

from __future__ import annotations

import importlib
import importlib.machinery
import sys
from types import ModuleType
from typing import TYPE_CHECKING, Any

from embodied_evals.version import __version__ as __version__

if TYPE_CHECKING:
    from embodied_evals.check.tasks import check as check
    from embodied_evals.compare.against import run_against as run_against
    from embodied_evals.compare.comparison import Comparison as Comparison
    from embodied_evals.compare.comparison import compare as compare
    from embodied_evals.compare.ranking import rank as rank
    from embodied_evals.compare.reality import correlate as correlate
    from embodied_evals.compare.table import compare_table as compare_table
    from embodied_evals.drafting.project import init as init
    from embodied_evals.errors import InputError as InputError
    from embodied_evals.fleet.importing import import_logs as import_logs
    from embodied_evals.fleet.incidents import incidents as incidents
    from embodied_evals.fleet.inspection import inspect_logs as inspect_logs
    from embodied_evals.fleet.promotion import promote as promote
    from embodied_evals.grading.trace import Trace as Trace
    from embodied_evals.judges.judging import judge as judge
    from embodied_evals.monitor.reviewing import label as label
    from embodied_evals.monitor.reviewing import labels as labels
    from embodied_evals.monitor.reviewing import review as review
    from embodied_evals.monitor.watching import monitor as monitor
    from embodied_evals.policies.interface import Action as Action
    from embodied_evals.policies.interface import TaskInfo as TaskInfo
    from embodied_evals.recording.episode import Episode as Episode
    from embodied_evals.recording.episode import read_episode as read_episode
    from embodied_evals.recording.experiment import Experiment as Experiment
    from embodied_evals.report.causes import failure_groups as failure_groups
    from embodied_evals.report.export import export as export
    from embodied_evals.report.figures import plot_episode as plot_episode
    from embodied_evals.report.figures import plot_margins as plot_margins
    from embodied_evals.report.figures import plot_rates as plot_rates
    from embodied_evals.report.figures import plot_sweep as plot_sweep
    from embodied_evals.report.figures import plot_values as plot_values
    from embodied_evals.report.page import report as report
    from embodied_evals.report.story import replay as replay
    from embodied_evals.report.video import video as video
    from embodied_evals.report.viewing import view as view
    from embodied_evals.rollout.handover import hand_over as hand_over
    from embodied_evals.rollout.regrade import grade as grade
    from embodied_evals.rollout.replay import verify as verify
    from embodied_evals.rollout.run import run as run
    from embodied_evals.spec.project import list_library as list_library
    from embodied_evals.spec.project import schema as schema
    from embodied_evals.spec.task import load_task as load_task
    from embodied_evals.spec.vocabulary import predicate as predicate
    from embodied_evals.spec.vocabulary import signal as signal
    from embodied_evals.stress.stress import stress as stress
    from embodied_evals.stress.sweep import sweep as sweep

_HOMES = {
    "check.tasks": ("check",),
    "compare.against": ("run_against",),
    "compare.comparison": ("Comparison", "compare"),
    "compare.ranking": ("rank",),
    "compare.table": ("compare_table",),
    "drafting.project": ("init",),
    "errors": ("InputError",),
    "fleet.importing": ("import_logs",),
    "fleet.incidents": ("incidents",),
    "fleet.inspection": ("inspect_logs",),
    "fleet.promotion": ("promote",),
    "grading.trace": ("Trace",),
    "policies.interface": ("Action", "TaskInfo"),
    "recording.episode": ("Episode", "read_episode"),
    "recording.experiment": ("Experiment",),
    "report.causes": ("failure_groups",),
    "report.export": ("export",),
    "report.figures": ("plot_episode", "plot_margins", "plot_rates", "plot_sweep", "plot_values"),
    "report.page": ("report",),
    "report.viewing": ("view",),
    "compare.reality": ("correlate",),
    "judges.judging": ("judge",),
    "monitor.reviewing": ("label", "labels", "review"),
    "monitor.watching": ("monitor",),
    "report.video": ("video",),
    "rollout.handover": ("hand_over",),
    "report.story": ("replay",),
    "rollout.regrade": ("grade",),
    "rollout.replay": ("verify",),
    "rollout.run": ("run",),
    "spec.project": ("list_library", "schema"),
    "stress.stress": ("stress",),
    "stress.sweep": ("sweep",),
    "spec.task": ("load_task",),
    "spec.vocabulary": ("predicate", "signal"),
}
__all__ = [name for names in _HOMES.values() for name in names]


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{home}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)


class _Package(ModuleType):
    def __setattr__(self, name: str, value: object) -> None:
        # Importing a subpackage, such as `check`, must not hide the function of that name.
        if not (name in __all__ and isinstance(value, ModuleType)):
            super().__setattr__(name, value)


sys.modules[__name__].__class__ = _Package


class _AfterGymnasium:
    """Registers the tasks once Gymnasium has loaded. Importing it here would slow every command and worker."""

    def find_spec(self, name: str, *_: Any) -> Any:
        if name != "gymnasium":
            return None
        spec: Any = importlib.machinery.PathFinder.find_spec(name)
        if spec and spec.loader:
            load = spec.loader.exec_module

            def load_and_register(module: ModuleType) -> None:
                load(module)
                _register()

            spec.loader.exec_module = load_and_register
        return spec


def _register() -> None:
    importlib.import_module(f"{__name__}.envs.registry").register()


if "gymnasium" in sys.modules:
    _register()
else:
    sys.meta_path.insert(0, _AfterGymnasium())
