"""A Ray cluster of two nodes that stays on loopback. It prints its address, and loses a node at each line it reads."""

import contextlib
import os
import secrets
import subprocess
import sys
import tempfile
from pathlib import Path

SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "nowhere:",  # With statistics off, a head still reports that they are off.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On any system, this binds every part to 127.0.0.1.
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": os.environ.get("RAY_AUTH_TOKEN") or secrets.token_hex(),
}


@contextlib.contextmanager
def two_nodes():
    """Gives the address, and a function that kills the second node."""
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as home:
        # Without this file, a head asks the clouds' metadata addresses where it is, even with usage statistics off.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
        env = os.environ | SETTINGS | {"HOME": home, "RAY_TMPDIR": home, "TMPDIR": home}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
        with subprocess.Popen([sys.executable, __file__], env=env, cwd=home, **pipes) as process:
            yield process.stdout.readline().strip(), lambda: (process.stdin.write("\n"), process.stdout.readline())


if __name__ == "__main__":
    from ray.cluster_utils import Cluster

    small = {"num_cpus": 1, "object_store_memory": 80 * 2**20}
    cluster = Cluster(True, head_node_args=small | {"include_dashboard": False})
    node = cluster.add_node(num_gpus=1, **small)
    print(cluster.address, flush=True)
    for _ in sys.stdin:
        cluster.remove_node(node, allow_graceful=False)
        print(flush=True)
    cluster.shutdown()
