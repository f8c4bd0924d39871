"""Graph tasks: their text, their right answers and the evidence for each answer token."""

from graphmech.tasks.example import Choice, Evidence, Example, Query
from graphmech.tasks.roles import Role
from graphmech.tasks.setup import Setup
from graphmech.tasks.task import Task
from graphmech.tasks.vocab import Tokens
