from graphmech.measurements.measurement import Measurement, Result, Subject
from graphmech.metrics.accuracy import AccuracyTally
from graphmech.tasks.audit import audit


class Accuracy(Measurement):
    """Did the model learn the task?"""

    figures = tuple(f"accuracy/{name}" for name in ("local", "exist", "global", "shortest"))

    def measure(self, subject: Subject) -> Result:
        task, tally = subject.task, AccuracyTally(subject.task)
        tally.measure(subject.model, subject.examples, subject.answered)
        figures = tally.compute()
        if subject.final:
            shortcuts = audit(task, subject.examples)
            figures |= subject.look_ahead | {
                "accuracy/world_solver": shortcuts.world_solver,
                "accuracy/node_solver": shortcuts.node_solver,
                "world/nodes": task.world.size if task.has_world else None,
                "world/edges": len(task.world.graph.edges) if task.has_world else None,
            }
            if shortcuts.cues:
                figures["accuracy/best_cue"] = max(shortcuts.cues.values())
        return Result(figures)
