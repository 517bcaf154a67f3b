"""The figure for trials in flight at a policy server:  python benchmarks/served.py [--trials 32]"""

import argparse
import asyncio
import subprocess
import sys
import tempfile
from pathlib import Path

import msgpack
from run import Bench, show, timed
from websockets.asyncio.server import serve

import embodied_evals as ee

SECONDS = 0.05


async def server():
    """Speaks openpi, and answers each request with one action after 50 ms, however many there are."""

    async def talk(connection):
        await connection.send(msgpack.packb({}))
        async for _ in connection:
            await asyncio.sleep(SECONDS)
            await connection.send(msgpack.packb({"actions": [[0, 0, 0, 0, 0, 0, 1]]}))

    async with serve(talk, "127.0.0.1", 0, compression=None) as running:
        print(running.sockets[0].getsockname()[1], flush=True)
        await running.serve_forever()


def in_flight(bench, port, trials):
    """Whole runs, with the start of their workers and the writing of their episodes."""
    experiments = []

    def run(width):
        options = {"cases": trials, "policy_args": {"in_flight": width}, "out": bench.out()}
        return timed(lambda: experiments.append(ee.run("reach", f"openpi:ws://127.0.0.1:{port}", **options)))

    [many], one = bench.best(lambda: run(32)), run(1)
    assert all(verdict.end == "time_limit" for each in experiments for verdict in each.verdicts)
    show("32 trials in flight / one at a time, speed", one / many, "x", ">= 15", f"{many:.1f} and {one:.1f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=32, help="of 80 requests each")
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.serve:
        asyncio.run(server())
    words = [sys.executable, __file__, "--serve"]
    with tempfile.TemporaryDirectory() as folder, subprocess.Popen(words, stdout=subprocess.PIPE) as process:
        try:
            in_flight(Bench(Path(folder, "served"), 1, 3), int(process.stdout.readline()), arguments.trials)
        finally:
            process.kill()
