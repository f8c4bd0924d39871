"""The `program/*` metrics as sentences. They say no more than the metrics show."""

from graphmech.measurements import under
from graphmech.measurements.findings import HOW, Findings, Verdict
from graphmech.words import counted, listed

Figures = dict[str, float]
_REFIT = "`graphmech evaluate` with `analysis.refit=true` fits and tests its rules anew."


def by_earlier_tests(found: Findings) -> bool:
    """Tells whether a run is from before a program's heads were steered."""
    return "program/partly_confirmed" not in found


def stands(found: Findings) -> bool:
    """Tells whether the program is at least partly confirmed."""
    return bool(found.get("program/partly_confirmed", found.get("program/confirmed")))


def program_verdict(found: Findings) -> Verdict:
    figures = under("program/", found)
    if by_earlier_tests(found):
        return _earlier_verdict(figures)
    faults = list(found.table("theory_faults").get("sentence", ()))
    stored = ["The program was fitted before, on other data."] if figures["stored"] else []
    if not stands(found):
        answer = "The stored program does not hold here." if stored else "No program was found."
        why = faults[0].replace("The theory", "The best one", 1) if faults else ""
        return Verdict("plain", answer, why, question=HOW)
    answer, evidence = _search(figures), [_alone(figures)]
    if figures["confirmed"]:
        evidence.append(_steered(figures))
    else:
        answer = f"{answer} That is only partly confirmed."
        evidence += faults
    return Verdict("plain", answer, " ".join(evidence), None, " ".join(stored), HOW)


def _search(figures: Figures) -> str:
    ways = {"forward": "forward from the current node", "backward": "backward from the goal"}
    searches = [words for way, words in ways.items() if figures.get(f"{way}_steps")]
    if searches:
        return f"It runs a short program that searches {listed(searches)}."
    return "It runs a short program in which no look is shown to build on a search from either end."


def _alone(figures: Figures) -> str:
    return (
        f"With only the heads of its {counted(figures['rules'], 'rule', in_words=True)} free, the model "
        f"keeps {figures['alone']:.2f} of its accuracy on {counted(figures['alone_steps'], 'step')} "
        f"({figures['alone/even']:.2f} with all heads even)."
    )


def _steered(figures: Figures) -> str:
    return (
        "Where a rule's heads are pointed at another edge, the model gives the program's new answer "
        f"at least {figures['steered']:.2f} of the time ({figures['steered/blinded']:.2f} with those "
        f"heads spread over all edges, on {counted(figures['steered_steps'], 'step')})."
    )


def _earlier_verdict(figures: Figures) -> Verdict:
    if not figures["confirmed"]:
        evidence = f"The best one failed the earlier tests. {_REFIT}"
        return Verdict("plain", "No program was found.", evidence, question=HOW)
    if "rules" not in figures:
        answer = "Its weighted formulas passed the earlier tests, and it has no rules."
        return Verdict("plain", answer, _REFIT, question=HOW)
    answer = f"{_search(figures)} That is by the earlier tests, which did not steer its heads."
    return Verdict("plain", answer, _REFIT, question=HOW)
