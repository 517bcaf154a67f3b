"""No test skips in CI. There, a test marked `shared` is left out if its data from outside the project is absent."""

import os

import pytest
from helpers import SHARED

IN_CI = bool(os.environ.get("CI"))


def pytest_collection_modifyitems(config, items):
    without_data = [item for item in items if _lacks_data(item)]
    if IN_CI:
        config.hook.pytest_deselected(items=without_data)
        items[:] = [item for item in items if item not in without_data]
    else:
        for item in without_data:
            item.add_marker(pytest.mark.skip(reason=f"its data, which may not be redistributed, is not in {SHARED}"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _failed_if_skipped((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _failed_if_skipped((yield))


def _lacks_data(item):
    return any(not (SHARED / mark.args[0]).exists() for mark in item.iter_markers("shared"))


def _failed_if_skipped(report):
    if IN_CI and report.skipped:
        report.outcome = "failed"
        report.longrepr = f"no test may skip in CI: {report.longrepr}"
    return report
