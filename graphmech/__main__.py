"""Makes `python -m graphmech` the same as the `graphmech` command."""

import sys
from pathlib import Path

if __name__ == "__main__":
    # `python -m` imports from the current folder first. If that is a run that someone else sent,
    # it could hold a yaml.py of its own, which would then be executed.
    if sys.path and sys.path[0] == str(Path.cwd()):
        del sys.path[0]
    from graphmech.cli import main

    main()
