"""A cache for methods that lives and dies with the object."""

import functools


def remembered(method):
    @functools.wraps(method)
    def look_up(self, *arguments):
        known = vars(self).setdefault("_known", {})
        key = method.__name__, arguments
        if key not in known:
            known[key] = method(self, *arguments)
        return known[key]

    return look_up
