"""Attribution graphs: build, prune, explain and intervene."""

from graphmech.tracing.attribution import Attribution, Logit, attribute
from graphmech.tracing.frozen import check_length
from graphmech.tracing.graph import AttributionGraph, Kind
from graphmech.tracing.pruning import graph_scores, prune
