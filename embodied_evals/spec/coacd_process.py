"""Runs CoACD as a script of its own, so that Ctrl-C ends it at once and neither its log nor a crash reaches the user.

It reads an .npz of `vertices`, `faces` and `settings` (JSON) from stdin, and writes the corners of each part to the
.npz file that its argument names.
"""

import io
import json
import sys

import numpy as np

if __name__ == "__main__":
    import coacd

    job = np.load(io.BytesIO(sys.stdin.buffer.read()))
    coacd.set_log_level("off")
    parts = coacd.run_coacd(coacd.Mesh(job["vertices"], job["faces"]), **json.loads(job["settings"].item()))
    np.savez(sys.argv[1], *(corners for corners, _ in parts))
