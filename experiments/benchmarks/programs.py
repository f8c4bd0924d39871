"""The time and memory of `graphmech check` on each demo's own program, as a whole command.

python -m experiments.benchmarks.programs
"""

import json
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import graphmech
from experiments.benchmarks.measuring import save, time_command
from graphmech.launch.commands import DEMOS


def measure(demo: str) -> dict[str, Any]:
    run = graphmech.load_demo(demo)
    with TemporaryDirectory() as folder:
        theory, out = Path(folder, "theory.py"), Path(folder, "checked")
        theory.write_text(str(run.program()), "utf-8")
        timed = time_command("check", run.path, theory, "--out", out)
        [figures] = json.loads((out / "figures.json").read_text("utf-8")).values()
    return {"demo": demo, "seconds": timed.seconds, "peak_mb": timed.peak_mb} | {
        "confirmed": figures["confirmed"]
    }


if __name__ == "__main__":
    save("programs", list(map(measure, DEMOS)))
