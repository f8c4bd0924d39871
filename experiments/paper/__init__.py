"""One script for each generated figure, table or listing of the pages that `redraw.py` names.

Each has `SWEEPS`, the names of the sweeps that it reads, and `draw()`, which writes its figure and
returns its part of the page as Markdown.
"""
