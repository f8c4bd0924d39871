"""Make a finished default run the one that ships in the package.

python -m experiments.ship_demo RUN
"""

import shutil
import sys

from graphmech.launch.commands import DEMO
from graphmech.store.folder import RunFolder

if __name__ == "__main__":
    source = RunFolder.open(sys.argv[1]).path
    shutil.rmtree(DEMO, ignore_errors=True)
    # `graphmech demo` writes the pages and program.py anew, with each explorer in a numbered folder.
    shutil.copytree(
        source, DEMO, ignore=shutil.ignore_patterns("wandb", "*.html", "*.py", ".*", "[0-9]*")
    )
