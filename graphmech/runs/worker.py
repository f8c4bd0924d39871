"""A DDP rank above 0: it trains one stage and writes nothing."""

import sys
from pathlib import Path

from graphmech.errors import GraphmechError
from graphmech.runs.folder import RunFolder
from graphmech.runs.ranks import Rank, exit_with_rank_zero
from graphmech.runs.setup import Setup
from graphmech.runs.stages import Stages
from graphmech.runs.trainers import compute_settings


def main(path: str, stage: str, port: str, number: str) -> None:
    exit_with_rank_zero()
    folder = RunFolder(Path(path))
    setup = Setup.load(folder)
    with compute_settings(setup.settings):
        stages = Stages(folder, setup, tracker=None)
        try:
            stages.fit(
                "backbone" if stage == "backbone" else "transcoder", Rank(int(number), int(port))
            )
        except GraphmechError:
            sys.exit(1)  # rank 0 meets the same error, and reports it


if __name__ == "__main__":
    main(*sys.argv[1:])
