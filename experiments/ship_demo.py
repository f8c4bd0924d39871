"""Make a finished run one of those that ship in the package.

python -m experiments.ship_demo RUN [default|looped|latent]
"""

import shutil
import sys

from graphmech.launch.commands import DEMOS
from graphmech.store.folder import RunFolder

if __name__ == "__main__":
    source, shipped = RunFolder.open(sys.argv[1]).path, DEMOS[[*sys.argv, "default"][2]]
    shutil.rmtree(shipped, ignore_errors=True)
    # `graphmech demo` writes the pages and program.py anew, with each explorer in a numbered folder.
    shutil.copytree(
        source, shipped, ignore=shutil.ignore_patterns("wandb", "*.html", "*.py", ".*", "[0-9]*")
    )
