"""The `program/*` metrics as sentences. They say no more than the metrics show."""

import math
from collections.abc import Mapping

from graphmech.measurements import under
from graphmech.measurements.findings import FAILS, HOW, MIN_CASES, Verdict, counted
from graphmech.programs.names import listed

LEAST = {
    "transplant": ("a transplant", 0.9),
    "said": ("a share of tokens said", 0.85),
    "overlap": ("an overlap", 0.85),
    "swap_correlation": ("a swap correlation", 0.7),
}
"""What a program needs to be confirmed. The first two are the rules', and the others the formulas'."""
DIRECTION = ("program/forward_steps", "program/backward_steps", "program/joins")
LEANS_ON_RECALL = 0.1
"""The overlap that formulas must lose without their recall terms."""


def failed_tests(metrics: Mapping[str, float | None]) -> list[str]:
    found = under("program/", metrics)
    tests = list(LEAST.items())[0 if "rules" in found else 2 :]
    return [f"{what} of {least}" for name, (what, least) in tests if found.get(name, 0) < least]


def program_verdict(metrics: Mapping[str, float | None]) -> Verdict:
    found = under("program/", metrics)
    stored = "The program was fitted before, on other data." if found.get("stored") else None
    if not found["confirmed"]:
        answer = "The stored program does not hold here." if stored else "No program was found."
        lacks = f"To be confirmed, the best one would need {listed(failed_tests(metrics))}."
        why = " ".join(filter(None, [_transplant(found), _fit(found)]))
        return Verdict("plain", answer, lacks, details=why, question=HOW)
    of_formulas = [_fit(found), _recall(found)]
    if "rules" in found:
        answer, evidence = _search(found), _transplant(found)
        if unknown := found["not_understood"]:
            evidence = f"{evidence} Not understood: {counted(unknown, 'rule', in_words=True)}."
        details = [stored, _swaps(found), *of_formulas]
    else:
        answer = "Its weighted formulas are confirmed, and it has no rules yet."
        evidence = _fit(found)
        details = [*of_formulas[1:], "`graphmech evaluate` with `analysis.refit=true` fits them."]
    return Verdict("plain", answer, evidence or "", None, " ".join(filter(None, details)), HOW)


def _transplant(found: dict[str, float]) -> str | None:
    if "transplant" not in found:
        return None
    return (
        f"With {counted(found['rules'], 'rule', in_words=True)} in place of its attention, the model "
        f"keeps {found['transplant']:.2f} of its accuracy on "
        f"{counted(found['transplant_steps'], 'step')} ({found['transplant/blind']:.2f} with even attention)."
    )


def _swaps(found: dict[str, float]) -> str | None:
    if "foreseen" not in found:
        return None
    return (
        f"The rules foresee {found['foreseen']:.2f} of {counted(found['changes'], 'answer')} that "
        f"swaps change ({found['foreseen/opposite']:.2f} for the opposite direction)."
    )


def _search(found: dict[str, float]) -> str:
    ways = {"forward": "forward from the current node", "backward": "backward from the goal"}
    parts = [f"searches {words}" for way, words in ways.items() if found[f"{way}_steps"]]
    parts = parts or ["is not shown to build on a search from either end of a path"]
    parts += ["joins neighbouring edges within the list"] * bool(found["joins"])
    return f"It runs a short program that {' and '.join(parts)}."


def _fit(found: dict[str, float]) -> str:
    overlap, pairs = "No step has a choice", counted(found["pairs"], "pair")
    if "overlap" in found:
        overlap = (
            f"The formulas overlap the model by {found['overlap']:.2f} on {counted(found['steps'], 'step')} "
            f"(a perfect solver by {found['overlap/solver']:.2f})"
        )
    if "swap_correlation" not in found:
        why = "swaps change nothing in them"
        if found["pairs"] < MIN_CASES:
            why = f"the model follows {pairs}, and {MIN_CASES} are needed"
        return f"{overlap}. Their lines could not be tested, since {why}."
    shuffled = found.get("swap_correlation/shuffled")
    control = "" if shuffled is None else f" ({shuffled:z.2f} with the wrong heads)"
    return (
        f"{overlap}, and swaps of their lines and the model's heads correlate at "
        f"{found['swap_correlation']:z.2f} over {pairs}{control}."
    )


def errors_verdict(metrics: Mapping[str, float | None]) -> Verdict | None:
    found = under("program/", metrics)
    if not found["confirmed"] or (auroc := found.get("error_auroc")) is None:
        return None
    rival = found["error_auroc/short_solver"]
    facts = (
        f"The AUROC of its formulas is {auroc:.2f} over {counted(found['errors'], 'error')}, "
        f"against {rival:.2f} for a solver with the model's reach."
    )
    # Two standard errors, as if only the errors were sampled.
    is_shown = auroc - rival > 2 * math.sqrt(max(auroc * (1 - auroc), 0.01) / found["errors"])
    answer = (
        f"The program {'foresees' if is_shown else 'is not shown to foresee'} which steps go wrong."
    )
    return Verdict("plain", answer, facts, question=FAILS)


def _recall(found: dict[str, float]) -> str | None:
    without = found["overlap/without_recall"]
    if found["overlap"] - without < LEANS_ON_RECALL:
        return None
    return f"The formulas lean on recalling the world: without that, the overlap is {without:.2f}."
