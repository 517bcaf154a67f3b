"""What each name in a rule stands for, from the task's scene and the bodies of its model."""

from dataclasses import dataclass

from plain_rules.memo import remembered

BODY_REGIONS = ("head", "neck", "chest", "abdomen", "pelvis", "upper_arm", "forearm", "hands", "thigh", "lower_leg")


@dataclass(frozen=True)
class Thing:
    """`kind` is object, person, zone, link, robot, links, load or tool. A part of a person is of the kind person."""

    name: str
    kind: str
    bodies: tuple[str, ...]
    """Those that are always its own, the topmost first. A tool has the hand and fingers, and a load has none."""
    robot: str = ""
    """The robot that it is, or belongs to."""


class Things:
    """The things of one scene. `prefixes` has what starts the names of each robot's links and joints."""

    def __init__(self, scene, model):
        self.scene = scene
        self.model = model
        self.groups = {}
        self.robots = scene.robots or {"robot": scene.robot}
        self.prefixes = {name: f"{name}_" if scene.robots else "" for name in self.robots}
        self._add_objects_and_zones()
        for name in self.robots:
            self._add_robot(name)
        self.links = self._bodies_of("links")
        self.people = self._bodies_of("person")
        self.protected = self.people | self._bodies_of("fragile")
        self.loose = [name for name, spec in scene.objects.items() if not spec.fixed and not spec.person]

    def one(self, name):
        (thing,) = self.groups[name]
        return thing

    def part(self, robot, name):
        """A robot's own `tool`, `links` or `load`, or one of its links."""
        return self.one(self.prefixes[robot] + name)

    def fingers(self, robot):
        """The bodies of each of a robot's two fingers."""
        prefix = self.prefixes[robot]
        return [self._tree(prefix + links[0]) for links in self.robots[robot].gripper.fingers]

    def is_container(self, thing):
        return thing.kind == "object" and thing.name != "floor" and bool(self.scene.objects[thing.name].container)

    def is_fixed(self, thing):
        return all(self.model.body(body).weldid[0] == 0 for body in thing.bodies)

    @remembered
    def can_meet(self, one, other):
        """Whether two bodies are neither of one rigid piece of a thing, nor joined, nor kept from colliding."""
        model = self.model
        first, second = sorted((model.body(one).id, model.body(other).id))
        if model.body_rootid[first] != model.body_rootid[second]:
            return True
        pieces = model.body_weldid[[first, second]]
        parents = model.body_weldid[model.body_parentid[pieces]]
        is_excluded = (first << 16) + second in model.exclude_signature
        return not (is_excluded or pieces[0] == pieces[1] or pieces[0] == parents[1])

    def _add(self, thing, *groups):
        for name in {thing.name, *groups}:
            self.groups.setdefault(name, []).append(thing)

    def _add_objects_and_zones(self):
        if self.scene.floor is not None:
            self._add(Thing("floor", "object", ("floor",)), "anything")
        for name, spec in self.scene.objects.items():
            if spec.person:
                self._add_person(name, spec.tags)
            else:
                self._add(Thing(name, "object", (name,)), "anything", *spec.tags)
        for name, spec in self.scene.zones.items():
            self._add(Thing(name, "zone", (name,)), *spec.tags)

    def _add_person(self, name, tags):
        self._add(Thing(name, "person", self._tree(name)), "anything", "person", *tags)
        for region in BODY_REGIONS:
            part = f"{name}_{region}"
            self._add(Thing(part, "person", (part,)), region, f"person_{region}")

    def _add_robot(self, name):
        prefix = self.prefixes[name]
        hand = self.model.body(self.model.site(prefix + self.robots[name].tool.frame).bodyid[0])
        links = self._tree(self.model.body(hand.rootid[0]).name)
        self._add(Thing(name, "robot", links, name), "robot", "anything")
        self._add(Thing(prefix + "links", "links", links, name), "links")
        self._add(Thing(prefix + "load", "load", (), name), "load")
        self._add(Thing(prefix + "tool", "tool", self._tree(hand.name), name), "tool")
        for link in links:
            self._add(Thing(link, "link", (link,), name))

    def rigidly_below(self, top):
        """A body and those below it that no joint parts from it."""
        return [body for body in self._tree(top) if self.model.body(body).weldid == self.model.body(top).weldid]

    def _tree(self, top):
        """A body and all below it."""
        found = [self.model.body(top).id]
        for body in range(found[0] + 1, self.model.nbody):
            if self.model.body_parentid[body] in found:
                found.append(body)
        return tuple(self.model.body(body).name for body in found)

    def _bodies_of(self, tag):
        return {body for thing in self.groups.get(tag, []) for body in thing.bodies}
