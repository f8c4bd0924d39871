"""Graph tasks: what is asked about a graph, which answers are right, and how both are written as tokens.

This is one example of the path task:

    <START> 1 2 | 2 3 | 2 4   S 1 E 4 PATH   1 2 4 <END>
    the listing               the question   the answer

Start with `example.py` (the data), `task.py` (what every task provides) and `path.py` (the main task).
The other files fall into five groups, each of which is best read in the order given.

More tasks
    `attributed.py`, `reversed_path.py`, `next_step.py`, `reachability.py`, `substructure.py`
    `formatted.py` writes any task in another format, and `scratchpad.py` adds a chain of thought.
From examples to tokens
    `spelling.py` and `vocab.py` turn text into token ids, and `templates.py` parses a format.
    `roles.py` names the parts that tokens play, and `layout.py` writes examples with all of these.
From text to examples
    `reading.py` inverts the layout. `records.py` and `parsing.py` read one example that a user wrote,
    and `example_files.py` reads a file of them. `roots.py` finds a start that a prompt leaves out.
Datasets
    `pools.py` holds finite datasets, `source.py` supplies each split, and `setup.py` builds it all
    from a job's settings.
Analysis that needs no model
    `mistakes.py` says where an answer went wrong, and `first_step.py` finds a path's first choice.
    `audit.py` looks for shortcuts in the data, with the help of `altered.py` and `probe.py`.

Our own terms:

world       One large, fixed graph, of which each example lists a subgraph. The alternative is
            *fresh graphs*, which are generated anew for each example.
query form  The template of a question, such as `S {} E {} PATH`.
keyword     A token that names no node, such as `PATH` or `|`. A *symbol* is one that only answers use.
label       A token that names a node. Where a name has several tokens, each is a *part* of it.
grade       A yes-or-no metric of one answer, such as whether it is a shortest path.
            A task's *headline* grade says whether an answer is right, and its *strictest* whether it
            is a best one.
role        The part that a token plays, such as an edge's source or the goal. A `Token` describes one
            token by its role, edge and node, whereas `Tokens` are plain ids.
marks       The hashes of examples' graphs, by which the splits are kept apart.
cue         A surface feature that might give the answer away. The audit's *probe* is an MLP on such
            features, and never sees a model's activations.
evidence    The listed edges that make an answer token right.
plain task  A task in the default format. A task in any other format leaves the judging to it.
notes       The nodes of a scratchpad, which is a chain of thought that is written as tokens.
thought     A step of latent reasoning: a position whose input is a vector that the model computed.
"""

from graphmech.tasks.example import Choice, Evidence, Example, Query
from graphmech.tasks.roles import Role
from graphmech.tasks.setup import Setup
from graphmech.tasks.task import Task
from graphmech.tasks.vocab import Tokens
