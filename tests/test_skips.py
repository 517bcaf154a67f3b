import os
import subprocess
import sys

import pytest
from helpers import ROOT, write

TESTS = """
import pytest

def test_that_skips():
    pytest.skip("no reason")

@pytest.mark.shared("no such folder")
def test_without_its_data():
    assert False
"""


@pytest.mark.parametrize(("ci", "counts"), [("", ["3 skipped"]), ("true", ["1 failed", "1 deselected", "1 error"])])
def test_a_skip_fails_only_in_ci(ci, counts):
    write("test_some.py", TESTS)
    write("test_whole_file.py", "import pytest\npytest.importorskip('no_such_package')")
    path = os.pathsep.join([str(ROOT / "tests"), str(ROOT)])
    environment = os.environ | {"CI": ci, "PYTHONPATH": path, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    words = [sys.executable, "-m", "pytest", "-q", "-p", "skips", "--continue-on-collection-errors"]
    summary = subprocess.run(words, env=environment, capture_output=True, text=True).stdout.splitlines()[-1]
    assert all(count in summary for count in counts), summary
