from graphmech.measurements.measurement import Measurement, Result, Subject
from graphmech.metrics.memorization import (
    COLUMNS,
    measure_memorization,
    neighbour_table,
    probe_nodes,
)
from graphmech.models.gpt import new_gpt

PROBES, _NEIGHBOUR_PROBES = 500, 20


class Memorization(Measurement):
    """Does it recall each node's neighbours in the world?"""

    needs = ("world",)
    figures = tuple(f"memorization/{name}" for name in COLUMNS)

    def measure(self, subject: Subject) -> Result:
        model, task = subject.model, subject.task
        probes = probe_nodes(task, subject.if_final(PROBES) or subject.count)
        tally = measure_memorization(model, task, probes)
        if not subject.final:
            return Result(tally.compute())
        untrained = new_gpt(
            model.settings, len(task.vocab), subject.settings.origin.weights_seed
        ).to(model.device)
        tables = {
            "memorization": tally.table(),
            "memorization_untrained": measure_memorization(untrained, task, probes).table(),
        }
        if subject.transcoder is not None:
            tables["neighbours"] = neighbour_table(
                model, subject.features, task, probes[:_NEIGHBOUR_PROBES]
            )
        return Result(tally.compute() | {"memorization/nodes": len(probes)}, tables)
