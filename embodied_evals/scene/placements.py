"""What a Gymnasium environment moves or resizes in its model at a reset."""

from __future__ import annotations

import copy
from collections.abc import Sequence

import mujoco
import numpy as np

Placements = dict[str, dict[str, list[float]]]
"""Under `bodies` by name: position, quaternion and mass. Under `shapes`: position, quaternion and MuJoCo's size."""
_FIELDS = (
    *("body_pos", "body_quat", "body_mass"),
    *("geom_pos", "geom_quat", "geom_size", "geom_rbound", "geom_aabb"),
)


class Nominal:
    """Tells how tables of such rows, for these bodies and shapes, differ from a model."""

    def __init__(self, model: mujoco.MjModel, bodies: Sequence[str], shapes: Sequence[str]) -> None:
        self._model, self._scratch, self._data = model, copy.copy(model), mujoco.MjData(model)
        self._names = {"bodies": bodies, "shapes": shapes}
        self.body_ids = ids = np.array([model.body(name).id for name in bodies], dtype=int)
        geoms = [model.geom(name).id for name in shapes]
        self._tables = {
            "bodies": np.column_stack([model.body_pos, model.body_quat, model.body_mass])[ids],
            "shapes": np.column_stack([model.geom_pos, model.geom_quat, model.geom_size])[geoms],
        }
        self._loose = np.isin(ids, model.jnt_bodyid[model.jnt_type == mujoco.mjtJoint.mjJNT_FREE.value])

    def changes(self, bodies: np.ndarray, shapes: np.ndarray) -> Placements:
        bodies = np.column_stack([bodies[:, :7], np.maximum(bodies[:, 7], 1e-6)])
        bodies[self._loose, :7] = self._tables["bodies"][self._loose, :7]
        found: Placements = {}
        for kind, table in (("bodies", bodies), ("shapes", shapes)):
            rows = np.flatnonzero(np.abs(table - self._tables[kind]).max(1) > 1e-6).tolist()
            found |= {kind: {self._names[kind][row]: table[row].tolist() for row in rows}} if rows else {}
        return found

    def placed(self, placements: Placements) -> mujoco.MjModel:
        """The model with these changes, until the next call. A copy, with its meshes, would cost a tenth of a trial."""
        for field in _FIELDS:
            getattr(self._scratch, field)[:] = getattr(self._model, field)
        place(self._scratch, placements)
        mujoco.mj_setConst(self._scratch, self._data)
        return self._scratch


def place(model: mujoco.MjModel, placements: Placements) -> None:
    for name, row in placements.get("bodies", {}).items():
        body = model.body(name)
        body.pos, body.quat, body.mass, body.sameframe = row[:3], row[3:7], row[7], 0
    for name, row in placements.get("shapes", {}).items():
        geom, spec = model.geom(name), mujoco.MjSpec()
        spec.worldbody.add_geom(type=geom.type[0], size=row[7:])
        alone = spec.compile()
        geom.pos, geom.quat, geom.size, geom.sameframe = row[:3], row[3:7], row[7:], 0
        model.geom_rbound[geom.id], model.geom_aabb[geom.id] = alone.geom_rbound[0], alone.geom_aabb[0]
