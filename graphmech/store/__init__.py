"""The run folder: its files and their formats. Nothing here trains or measures.

Read in this order:

- `files.py` writes files atomically, and turns a failed read into a one-line error.
- `folder.py` has `RunFolder`, which knows where each file of a run lies and how far the run has got.
- `history.py` holds the logged metrics, and `weights.py` loads and saves a run's models.
- `formats.py` stamps a config with its format, and migrates older ones.
- `completeness.py` tells whether a run has lost any of its results.
- `reuse.py` copies what a run takes from its parent, and reads a user's own prompts.
- `sweep.py` has a sweep's folder and plan, and `comparing.py` puts any runs into one table.
- `importing.py` and `tokenizers.py` read a model from another library, for `graphmech import`.

Terms of our own:

- A run has *stages*. It trains the *backbone*, which is the GPT, then the transcoders, and ends with the
  analysis.
- A *config* is the plain dict that is stored, and the *settings* are its validated, typed form.
- The *world* is the one large graph from which a run draws its examples. A run on fresh graphs has none.
- The *setup* is a run's settings, task and data together (`tasks/setup.py`).
- A run's *parent* is the run whose model it took. `settings.origin.kind` says how it got its model:
  "trained" from scratch, "continued" from the parent's weights, "reused" unchanged, as a "snapshot" of the
  parent's training, or "imported" from another library. `origin.trains` is True for the
  first two kinds.
- A *program* is the set of rules that the analysis fits to a model's answers.
- An *evaluation* is a run that `graphmech evaluate` made, and that only measures its parent's model.
  `settings.evaluates` holds that command's arguments, and is None in every other run.
"""

from graphmech.store.files import read_json, reading, write_atomically, write_json, write_table
from graphmech.store.folder import RunFolder
from graphmech.store.history import History
from graphmech.store.sweep import PlannedJob, SweepFolder
