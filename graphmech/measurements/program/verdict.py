"""Puts the `program/*` metrics into sentences, which say no more than the metrics show.

To *steer* a head is to point its attention at another edge, and see if the model then does what the
program says. Runs of earlier releases had no such test, so they get a more cautious verdict.
"""

from collections.abc import Mapping

from graphmech.measurements import Findings, Verdict, under
from graphmech.measurements.findings import HOW_QUESTION
from graphmech.words import counted, listed

_HOW_TO_REFIT = "`graphmech evaluate` with `analysis.refit=true` fits and tests its rules anew."


def predates_steering(findings: Findings) -> bool:
    """Tells whether a run is from before the steering tests, which brought partial confirmation."""
    return "program/partly_confirmed" not in findings


def is_at_least_partly_confirmed(findings: Findings) -> bool:
    if predates_steering(findings):
        return bool(findings.get("program/confirmed"))
    return bool(findings["program/partly_confirmed"])


def program_verdict(findings: Findings) -> Verdict:
    """Returns whether a program was found, how it searches, and how well it is confirmed."""
    metrics = under("program/", findings)
    if predates_steering(findings):
        return _verdict_by_earlier_tests(metrics)
    faults = list(findings.table("theory_faults").get("sentence", ()))
    was_stored = bool(metrics["stored"])
    if not is_at_least_partly_confirmed(findings):
        answer = "The stored program does not hold here." if was_stored else "No program was found."
        why = faults[0].replace("The theory", "The best one", 1) if faults else ""
        return Verdict("plain", answer, why, question=HOW_QUESTION)

    answer = _search_sentence(metrics)
    evidence = [_alone_sentence(metrics)]
    if metrics["confirmed"]:
        evidence.append(_steering_sentence(metrics))
    else:
        answer += " That is only partly confirmed."
        evidence += faults
    details = "The program was fitted before, on other data." if was_stored else ""
    return Verdict("plain", answer, " ".join(evidence), details=details, question=HOW_QUESTION)


def _search_sentence(metrics: Mapping[str, float]) -> str:
    directions = []
    if metrics.get("forward_steps"):
        directions.append("forward from the current node")
    if metrics.get("backward_steps"):
        directions.append("backward from the goal")
    if directions:
        return f"It runs a short program that searches {listed(directions)}."
    return "It runs a short program in which no look is shown to build on a search from either end."


def _alone_sentence(metrics: Mapping[str, float]) -> str:
    """Returns how well the model does when all heads but the program's have uniform attention."""
    return (
        f"With only the heads of its {counted(metrics['rules'], 'rule', in_words=True)} free, the model "
        f"keeps {metrics['alone']:.2f} of its accuracy on {counted(metrics['alone_steps'], 'step')} "
        f"({metrics['alone/even']:.2f} with all heads even)."
    )


def _steering_sentence(metrics: Mapping[str, float]) -> str:
    return (
        "Where a rule's heads are pointed at another edge, the model gives the program's new answer "
        f"at least {metrics['steered']:.2f} of the time ({metrics['steered/blinded']:.2f} with those "
        f"heads spread over all edges, on {counted(metrics['steered_steps'], 'step')})."
    )


def _verdict_by_earlier_tests(metrics: Mapping[str, float]) -> Verdict:
    if not metrics["confirmed"]:
        evidence = f"The best one failed the earlier tests. {_HOW_TO_REFIT}"
        return Verdict("plain", "No program was found.", evidence, question=HOW_QUESTION)
    if "rules" in metrics:
        caveat = "That is by the earlier tests, which did not steer its heads."
        answer = f"{_search_sentence(metrics)} {caveat}"
    else:
        answer = "Its weighted formulas passed the earlier tests, and it has no rules."
    return Verdict("plain", answer, _HOW_TO_REFIT, question=HOW_QUESTION)
