"""Puts the `program/*` metrics into sentences, which say no more than the metrics show.

To *steer* a head is to point its attention at another edge, and see if the model then does what the
program says. Runs of earlier releases had no such test, so they get a more cautious verdict.
"""

from collections.abc import Mapping

from graphmech.measurements import Findings, Verdict, under
from graphmech.measurements.findings import HOW_QUESTION
from graphmech.rules.language import GOAL, START, Rules
from graphmech.rules.naming import nodes_looked_from, scratchpad_search
from graphmech.rules.record import PROGRAM_FILE, Record
from graphmech.theories.steps import CURRENT
from graphmech.words import counted, listed

_HOW_TO_REFIT = "`graphmech evaluate RUN analysis.refit=true` fits and tests its rules anew."
_NODES_IN_WORDS = {CURRENT: "the current node", START: "the start", GOAL: "the goal"}


def predates_steering(findings: Findings) -> bool:
    """Tells whether a run is from before the steering tests, which brought partial confirmation."""
    return "program/partly_confirmed" not in findings


def is_at_least_partly_confirmed(findings: Findings) -> bool:
    if predates_steering(findings):
        return bool(findings.get("program/confirmed"))
    return bool(findings["program/partly_confirmed"])


def program_verdict(findings: Findings) -> Verdict:
    """Returns whether a program was found, what it does, and how well it is confirmed."""
    if predates_steering(findings):
        return _verdict_by_earlier_tests(findings)
    if not is_at_least_partly_confirmed(findings):
        return _verdict_if_none_holds(findings)

    metrics = under("program/", findings)
    answer = search_sentence(_stored_rules(findings), metrics)
    evidence = [_alone_sentence(metrics)]
    details = []
    if metrics["confirmed"]:
        evidence.append(_steering_sentence(metrics))
    else:
        answer += " That is only partly confirmed."
        evidence.extend(findings.table("theory_faults").get("sentence", ()))
    if not metrics.get("forward_steps") and not metrics.get("backward_steps"):
        details.append("Steering does not show that any rule builds on what a search has reached.")
    if metrics["stored"]:
        details.append("The program was fitted before, on other data.")
    return Verdict(
        "plain", answer, " ".join(evidence), details=" ".join(details), question=HOW_QUESTION
    )


def _stored_rules(findings: Findings) -> Rules:
    return findings.record(PROGRAM_FILE, Record.read).rules or Rules()


def _verdict_if_none_holds(findings: Findings) -> Verdict:
    """Returns which test of the whole program failed or, if none did, which could not be run."""
    tests = findings.table("theory_tests")
    of_the_whole = tests[tests.look.isna()]
    failed = list(of_the_whole.test[of_the_whole.status == "failed"])
    if not findings["program/stored"]:
        answer = "No program was found."
    elif failed:
        answer = "The stored program does not hold here."
    else:
        answer = "The stored program could not be tested here."

    faults = findings.table("theory_faults").itertuples()
    sentences = [fault.sentence for fault in faults if fault.test in failed or not failed]
    why = sentences[0].replace("The theory", "The best one", 1) if sentences else ""
    return Verdict("plain", answer, why, question=HOW_QUESTION)


def search_sentence(program: Rules, metrics: Mapping[str, float]) -> str:
    """Returns a sentence on how a program searches. It must have passed the tests `said` and `alone`.

    The sentence claims only what was tested:

    - A search in the scratchpad is part of the output, so `said` has compared it with the model's.
    - A search inside the model is named only if steering has confirmed a step of it.
    - With no search, it names the nodes whose edges the confirmed rules look at.
    """
    searches = []
    if metrics.get("forward_steps"):
        searches.append("searches forward from the current node")
    if scratchpad_search(program):
        searches.append("writes out a backward search in its scratchpad")
    elif metrics.get("backward_steps"):
        searches.append("searches backward from the goal")
    if searches:
        return f"It runs a short program that {listed(searches)}."

    confirmed_rules = [rule for rule in program.rules if rule.confirmed]
    origins = {name for rule in confirmed_rules for name in nodes_looked_from(rule)}
    if not origins:
        return "It runs a short program."
    nodes = listed(words for name, words in _NODES_IN_WORDS.items() if name in origins)
    if GOAL in origins and len(origins) > 1:
        return f"It runs a short program that looks from both ends, at the edges of {nodes}."
    return f"It runs a short program that looks at the edges of {nodes}."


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


def _verdict_by_earlier_tests(findings: Findings) -> Verdict:
    metrics = under("program/", findings)
    if not metrics["confirmed"]:
        # Those releases did not store whether a test had failed, or had too few cases to run.
        evidence = f"The earlier tests did not confirm the best one. {_HOW_TO_REFIT}"
        return Verdict("plain", "No program was found.", evidence, question=HOW_QUESTION)
    if "rules" in metrics:
        caveat = "That is by the earlier tests, which did not steer its heads."
        answer = f"{search_sentence(_stored_rules(findings), metrics)} {caveat}"
    else:
        answer = "Its weighted formulas passed the earlier tests, and it has no rules."
    return Verdict("plain", answer, _HOW_TO_REFIT, question=HOW_QUESTION)
