"""The run folder: its files and formats. Nothing here trains or measures."""

from graphmech.store.files import read_json, reading, write_atomically, write_json, write_table
from graphmech.store.folder import RunFolder
from graphmech.store.history import History
from graphmech.store.sweep import PlannedJob, SweepFolder
