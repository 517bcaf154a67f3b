"""A monitored experiment, for writing: each episode counts once, whenever the process is killed."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from embodied_evals.errors import InputError, Place
from embodied_evals.fleet.importing import Imported, create_for_logs
from embodied_evals.fleet.ledger import LEDGER, Ledger
from embodied_evals.monitor.arrivals import Arrival, ending
from embodied_evals.recording.experiment import JOURNAL, MANIFEST, PLAN, TABLE, Experiment
from embodied_evals.recording.files import write_whole
from embodied_evals.recording.journal import Journal, check_free, new_folder
from embodied_evals.recording.tables import as_csv, episode_path, trial_row
from embodied_evals.recording.verdict import Verdict
from embodied_evals.spec.task import Task

_GROWING = (JOURNAL, PLAN, TABLE)
_PIECE = re.compile(r"[^/]+\.(db3|mcap)|data/.+\.parquet")
_DATED = 1e9
"""A log that starts after this many seconds, in 2001, counts them from 1970."""


class Books:
    """Episodes are imported into `incoming`, and `enter` moves those that count."""

    def __init__(self, folder: Path, task: Task, sample: float) -> None:
        if not (folder / LEDGER).exists():
            check_free(folder)
            (new_folder(folder, folder) / LEDGER).touch()
        self.folder, self.incoming, self._task, self._sample = folder, folder / ".incoming", task, sample
        self._journal = Journal(folder, keeps_table=False)
        self._unreadable: list[dict[str, str]] | None = None
        self.ledger = Ledger(folder, [rule.name for rule in task.safety], writes=True)
        try:
            self._open()
        except BaseException:
            self.__exit__()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.ledger.close()
        self._journal.__exit__()

    def seen(self) -> dict[str, str]:
        """Each log's signature. Those that could not be read get another try, since the options may be new."""
        return dict(self.ledger.rows("select name, signature from logs where error = ''"))

    def forget_errors(self, names: Sequence[str]) -> None:
        """The rows stay, since earlier versions of those logs may have episodes that count."""
        with self.ledger.committing():
            for name in names:
                self.ledger.rows("update logs set error = '', signature = '' where name = ?", name)
        self._list_unreadable()

    def next_name(self, log: str) -> str:
        """What its episodes are to be named after. A file that has changed gives new ones."""
        generation = self._before(log)[0] + 1
        return log if generation == 1 else f"{log} ({generation})"

    def enter(self, logs: Sequence[tuple[Arrival, Imported]]) -> list[Verdict]:
        """Returns the episodes that are new."""
        ledger, added = self.ledger, dict[int, Verdict]()
        with ledger.committing():
            for arrival, result in logs:
                self._enter(arrival, result, added)
            for verdict in added.values():
                own = episode_path(verdict.trial)
                if verdict.weight:
                    (self.incoming / own).replace(self.folder / own)
            for number, line in zip(added, self._journal.extend(verdicts := list(added.values())), strict=True):
                ledger.rows("update episodes set line = ? where id = ?", line, number)
            self._extend_table(verdicts)
            self._note_lengths()
        for verdict in (each for _, result in logs for each in result.verdicts):
            (self.incoming / episode_path(verdict.trial)).unlink(missing_ok=True)
        self._tidy()
        self._list_unreadable()
        return verdicts

    def _list_unreadable(self) -> None:
        """In the manifest, as `import` does, so that the gate knows of the missing evidence."""
        rows = self.ledger.rows("select name, error from logs where error != '' order by name")
        unreadable = [{"log": name, "error": error} for name, error in rows]
        if unreadable != self._unreadable:
            self._journal.amend(logs=unreadable)
            self._unreadable = unreadable

    def _open(self) -> None:
        if not (self.folder / MANIFEST).exists():
            create_for_logs(self._journal, self._task)
        if Experiment(self.folder).manifest["task_hashes"] != {self._task.name: self._task.hash}:
            cause = "it was graded with another robot, task or rules. Give the same, or monitor into another --out."
            raise InputError(cause, Place(str(self.folder)))
        for name, length in self.ledger.get("lengths", dict.fromkeys(_GROWING, 0)).items():
            if not self.ledger.get("is_untidy") and (self.folder / name).exists():
                os.truncate(self.folder / name, min(length, (self.folder / name).stat().st_size))
        shutil.rmtree(self.incoming, ignore_errors=True)
        (self.incoming / "episodes" / self._task.name).mkdir(parents=True)
        self._tidy(not (self.folder / TABLE).exists())

    def _before(self, log: str) -> tuple[int, int, str]:
        return next(iter(self.ledger.rows("select generation, size, ending from logs where name = ?", log)), (0, 0, ""))

    def _enter(self, arrival: Arrival, result: Imported, added: dict[int, Verdict]) -> None:
        ledger, (generation, size, old_ending) = self.ledger, self._before(arrival.name)
        if result.error:
            values = arrival.name, arrival.signature, generation, size, old_ending, result.error.cause
            ledger.rows("replace into logs values (?, ?, ?, ?, ?, ?)", *values)
            return
        has_grown = bool(old_ending) and arrival.size >= size and ending(arrival.path, size) == old_ending
        hashes, last = {each.state_hash for each in result.verdicts}, f"{arrival.name}\n{generation}"
        for number, own, is_cut in ledger.rows("select id, hash, is_cut from episodes where log = ?", last):
            if own not in hashes and (is_cut or has_grown):
                self._retire(number, added)
        self._absorb_pieces(arrival, hashes, last, added)
        log = f"{arrival.name}\n{generation + 1}"
        for verdict in result.verdicts:
            # A file that lacked only its footer had the same samples, but no verdict.
            cut = ledger.rows("select id from episodes where hash = ? and is_cut", verdict.state_hash)
            if cut and not verdict.detail:
                self._retire(cut[0][0], added)
            if known := ledger.rows("select id, log from episodes where hash = ?", verdict.state_hash):
                ledger.rows("update episodes set log = ? where id = ? and log = ?", log, known[0][0], last)
            elif not self._is_part(verdict, arrival.name, last, added):
                verdict.measures["weight"], start = self._weight(verdict), verdict.measures["start"] or 0.0
                added[ledger.add(log, verdict, start if start > _DATED else arrival.modified)] = verdict
        values = arrival.name, arrival.signature, generation + 1, arrival.size, ending(arrival.path, arrival.size), ""
        ledger.rows("replace into logs values (?, ?, ?, ?, ?, ?)", *values)

    def _absorb_pieces(self, whole: Arrival, hashes: set[str], last: str, added: dict[int, Verdict]) -> None:
        """Until its metadata came, the files of a bag or a data set were taken as logs of their own."""
        ledger, span = self.ledger, (f"{whole.name}/", f"{whole.name}0")
        for name, generation in ledger.rows("select name, generation from logs where name > ? and name < ?", *span):
            ledger.rows("update logs set error = '' where name = ?", name)
            if _PIECE.fullmatch(inner := name.removeprefix(span[0])) and (whole.path / inner).exists():
                for number, own in ledger.rows("select id, hash from episodes where log = ?", f"{name}\n{generation}"):
                    if own in hashes:
                        ledger.rows("update episodes set log = ? where id = ?", last, number)
                    else:
                        self._retire(number, added)

    def _is_part(self, verdict: Verdict, name: str, last: str, added: dict[int, Verdict]) -> bool:
        """Two recordings of one robot from the very same moment are one run. The longer counts, or a correction."""
        start, robot = verdict.measures["start"] or 0.0, str(verdict.trial.case.values.get("robot_id", ""))
        query = "select id, duration, is_cut, log from episodes where start = ? and robot = ?"
        for number, duration, is_cut, log in self.ledger.rows(query, start, robot) if start > _DATED else ():
            own, is_one_robot = verdict.measures["duration"], robot or is_cut or verdict.detail or log.startswith(name)
            if log == last or (duration != own and is_one_robot):
                if duration > own:
                    return True
                self._retire(number, added)
        return False

    def _retire(self, number: int, added: dict[int, Verdict]) -> None:
        self.ledger.rows("delete from episodes where id = ?", number)
        if not added.pop(number, None):
            self.ledger.set("is_untidy", True)

    def _weight(self, verdict: Verdict) -> float:
        is_trouble = False in (verdict.passed, verdict.success, verdict.safe) or verdict.measures["drops"]
        return 1.0 if is_trouble else (int(verdict.state_hash, 16) < self._sample * 16**16) / self._sample

    def _extend_table(self, verdicts: Sequence[Verdict]) -> None:
        """The columns are fixed by the first rows, since rewriting a long table would hold up new logs."""
        if rows := [_row(verdict, self.ledger.rules) for verdict in verdicts]:
            with (self.folder / TABLE).open("ab") as file:
                file.write(as_csv(rows, list(rows[0]), header=not file.tell()))

    def _note_lengths(self) -> None:
        sizes = {name: (self.folder / name).stat().st_size for name in _GROWING if (self.folder / name).exists()}
        self.ledger.set("lengths", dict.fromkeys(_GROWING, 0) | sizes)

    def _tidy(self, anyway: bool = False) -> None:
        """Take the episodes that a fuller recording has replaced out of the plan and the table."""
        if not anyway and not self.ledger.get("is_untidy"):
            return
        experiment, counted = Experiment(self.folder), {own for (own,) in self.ledger.rows("select hash from episodes")}
        kept = list({each.state_hash: each for each in experiment.verdicts if each.state_hash in counted}.values())
        keys = {each.key for each in kept}
        for verdict in (each for each in experiment.verdicts if each.key not in keys):
            experiment.episode_file(verdict).unlink(missing_ok=True)
        self._journal.replan([each.trial for each in kept])
        rows = [_row(verdict, self.ledger.rules) for verdict in kept]
        write_whole(self.folder / TABLE, as_csv(rows, header=bool(rows)))
        with self.ledger.committing():
            self._note_lengths()
            self.ledger.set("is_untidy", False)


def _row(verdict: Verdict, rules: Sequence[str]) -> dict[str, Any]:
    row = trial_row(verdict, rules)
    return row | {key: row.pop(key, None) for key in ("value.robot_id", "value.policy")}
