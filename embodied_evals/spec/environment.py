"""A Gymnasium environment as a scene: what a file says of it, and what asking it tells."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import Field
from pydantic.json_schema import SkipJsonSchema

from embodied_evals.errors import InputError, Place, unknown
from embodied_evals.guest.link import Guest, GuestError
from embodied_evals.guest.sighting import Sighting
from embodied_evals.spec.documents import Document
from embodied_evals.spec.fields import Model, Name
from embodied_evals.spec.ledger import CodeDigest, digest_code
from embodied_evals.spec.library import existing_file
from embodied_evals.spec.redaction import Redactor
from embodied_evals.spec.sources import as_json

FOREIGN = "environment"
"""The action mode of a Gymnasium environment, whose actions mean what it makes of them."""
_PLACE = r"^(.+?)(?:\[(\d+):(\d+)\])?$"


class Found(Model):
    """What the environment said of itself. Names are those of the model that it handed over, in its order."""

    simulator: str
    signature: str
    code: str = ""
    """A digest of the user's code that makes it, if any does."""
    packages: dict[str, str] = {}
    """The version and digest of each installed package that it is made of. A simulator has only its version."""
    flag: str | None = None
    timestep: float
    substeps: int
    low: tuple[float, ...]
    high: tuple[float, ...]
    observations: dict[str, tuple[int, ...]]
    bodies: tuple[str, ...]
    shapes: tuple[str, ...]
    joints: tuple[str, ...]
    unpowered: tuple[str, ...]
    """The robot's joints that no motor of their own moves, so that their torque is not known."""
    takes_turns: bool
    """Whether its steps draw from a global generator, so that two copies would disturb each other."""
    is_leaky: bool
    """Whether something outlives a reset, so that each trial needs a new copy."""
    is_repeatable: bool
    is_varied: bool
    """Whether the seed makes any difference. If not, there is one case."""


class Environment(Model):
    """An environment that runs on MuJoCo or PyBullet. It builds its own world."""

    env: str
    """What `gymnasium.make` takes, such as `gymnasium_robotics:FetchPush-v4`; or `file.py:function`."""
    args: dict[str, Any] = {}
    python: Annotated[str | None, Field(exclude=True)] = None
    """The interpreter that has it, as a path or with $VARIABLES. The default is this one."""
    success: str | None = None
    """The key of its success flag in `info`. The default is `is_success` or `success`."""
    names: dict[str, Name] = {}
    """New names for its bodies."""
    robot: str | None = None
    """The robot's top body. The default is what has motors or, failing that, the most joints."""
    places: dict[Name, Annotated[str, Field(pattern=_PLACE)]] = {}
    """Zones that each trial centres on three numbers of its first observation, as `desired_goal` or `obs[36:39]`."""
    terminates: bool = True
    """Whether a trial ends when the environment says `terminated`. Many do so at the first success."""
    found: SkipJsonSchema[Found | None] = None
    home: SkipJsonSchema[Annotated[Path | None, Field(exclude=True)]] = None
    """The folder of the file that names it. A recording has none, and so cannot make it run."""

    @property
    def facts(self) -> Found:
        assert self.found
        return self.found

    def place_of(self, zone: str) -> tuple[str, slice]:
        """The observation, and the part of it, that says where a zone is."""
        key, first, last = re.findall(_PLACE, self.places[zone])[0]
        return key, slice(int(first), int(last)) if first else slice(None)

    def start(self, place: Place) -> Guest:
        """A process that is ready to make copies of it."""
        if self.home is None:
            raise InputError("only its Gymnasium environment can simulate it, and a recording runs no code.", place)
        python = self.python and os.path.expandvars(self.python)
        python = str(self.home / Path(python).expanduser()) if python and "/" in python else python
        try:
            guest = Guest(python, "env_host")
            guest.call("start", self.model_dump() | {"env": self._located()})
        except (InputError, GuestError) as error:
            raise InputError(f"the environment's interpreter does not start: {error}", place) from None
        return guest

    def probed(self, source: Document) -> Probed:
        own, place = self.model_copy(update={"home": source.path.parent.absolute(), "found": None}), source.place("env")
        file = own._located().rpartition(":")[0]
        if file.endswith(".py"):
            existing_file("environment", file, place)
        guest = own.start(source.place("python"))
        try:
            answer = guest.call("probe")
            code = own._code(sightings_in(guest))
        except GuestError as error:
            advice = " Name the interpreter that has it with `python:`." * ("ModuleNotFound" in str(error))
            raise InputError(f"{self.env} cannot be a scene: {error}.{advice}", place) from None
        finally:
            guest.close()
        bounds = {key: [max(-1e30, min(each, 1e30)) for each in answer["found"][key]] for key in ("low", "high")}
        found = Found(**answer["found"] | bounds, code=code.digest)
        for zone in self.places:
            key, part = self.place_of(zone)
            if key not in found.observations:
                raise InputError(unknown("observation", key, found.observations), source.place("places", zone))
            if len(shape := found.observations[key]) != 1 or len(range(shape[0])[part]) != 3:
                cause = f"a place is three numbers, and {key} has shape {list(shape)}. Write {key}[FIRST:END]."
                raise InputError(cause, source.place("places", zone))
        return Probed(own.model_copy(update={"found": found}), answer["model"].encode(), answer["steps"], code)

    def _code(self, sightings: list[Sighting]) -> CodeDigest:
        """An installed environment has none, unless some of its arguments are hidden from the stored task."""
        where, args = self._located().rpartition(":")[0], as_json(self.args)
        folder = Path(where).resolve().parent if where.endswith(".py") else Path.cwd()
        code = digest_code(sightings, args, folder)
        return code if code.files or Redactor().arguments(args) != args else CodeDigest()

    def _located(self) -> str:
        return str(self.home / self.env) if self.home and self.env.rpartition(":")[0].endswith(".py") else self.env


class Probed(NamedTuple):
    environment: Environment
    """With `found` filled in."""
    model: bytes
    """As MJCF."""
    steps: int | None
    """The most that it allows, if it says."""
    code: CodeDigest


def sightings_in(guest: Guest) -> list[Sighting]:
    """The files that an environment has met since the last call."""
    news, refusal = guest.call("sightings")
    if refusal:
        raise InputError(refusal)
    return [Sighting.from_json(each) for each in news]
