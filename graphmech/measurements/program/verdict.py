"""The `program/*` metrics as sentences. They say no more than the metrics show."""

import math
from collections.abc import Mapping

from graphmech.measurements import under
from graphmech.measurements.findings import HOW, MIN_CASES, Verdict, counted
from graphmech.measurements.program.overlap import LEAST_OVERLAP, LEAST_SWAP_CORRELATION

LEANS_ON_RECALL = 0.1
"""The overlap that a program must lose without its recall terms."""


def program_verdict(metrics: Mapping[str, float | None]) -> Verdict:
    found = under("program/", metrics)
    if found["confirmed"]:
        details = " ".join(filter(None, [_errors(found), _recall(found)]))
        return Verdict("plain", _search(found), _fit(found), details=details, question=HOW)
    details = (
        f"The best one has {counted(found['lines'], 'line', in_words=True)} besides its outputs. "
        f"{_fit(found)} To be confirmed, it needs an overlap of {LEAST_OVERLAP} and a correlation "
        f"of {LEAST_SWAP_CORRELATION}."
    )
    return Verdict("plain", "No program was found.", details=details, question=HOW)


def _search(found: dict[str, float]) -> str:
    parts = [
        f"searches {counted(found[f'{way}_steps'], 'step', in_words=True)} {way} from the {origin}"
        for way, origin in (("forward", "current node"), ("backward", "goal"))
        if found[f"{way}_steps"]
    ] or ["builds on no search from either end of a path"]
    parts += ["joins neighbouring edges within the list"] * bool(found["joins"])
    return f"It runs a short program that {' and '.join(parts)}."


def _fit(found: dict[str, float]) -> str:
    overlap, pairs = "No step has a choice", counted(found["pairs"], "pair")
    if "overlap" in found:
        overlap = (
            f"That overlaps the model by {found['overlap']:.2f} on {counted(found['steps'], 'step')} "
            f"(a perfect solver by {found['overlap/solver']:.2f})"
        )
    if "swap_correlation" not in found:
        why = "swaps change nothing in it"
        if found["pairs"] < MIN_CASES:
            why = f"the model follows {pairs}, and {MIN_CASES} are needed"
        return f"{overlap}. Its lines could not be tested, since {why}."
    shuffled = found.get("swap_correlation/shuffled")
    control = "" if shuffled is None else f" ({shuffled:z.2f} with the wrong heads)"
    return (
        f"{overlap}, and swaps of its lines and the model's heads correlate at "
        f"{found['swap_correlation']:z.2f} over {pairs}{control}."
    )


def _errors(found: dict[str, float]) -> str | None:
    if (auroc := found.get("error_auroc")) is None:
        return None
    rival = found["error_auroc/short_solver"]
    facts = (
        f"AUROC {auroc:.2f} over {found['errors']:,.0f} errors, "
        f"against {rival:.2f} for a solver with the model's reach"
    )
    # Two standard errors, as if only the errors were sampled.
    if auroc - rival > 2 * math.sqrt(max(auroc * (1 - auroc), 0.01) / found["errors"]):
        return f"It also predicts where the model errs ({facts})."
    return f"It is not shown to predict where the model errs ({facts})."


def _recall(found: dict[str, float]) -> str | None:
    without = found["overlap/without_recall"]
    if found["overlap"] - without < LEANS_ON_RECALL:
        return None
    return f"It leans on recalling the world: without that, the overlap is {without:.2f}."
