"""The `program/*` and `look_ahead/*` figures as sentences. They say no more than the figures show."""

import math

from graphmech.metrics.look_ahead import RELIABLE
from graphmech.metrics.mechanism import MIN_FOLLOWED
from graphmech.metrics.program_overlap import LEAST_OVERLAP, LEAST_SWAP_CORRELATION
from graphmech.metrics.tally import Scalars, under

_NUMBERS = "no one two three four five six seven eight nine ten".split()  # noqa: SIM905
LEANS_ON_RECALL = 0.1
"""The overlap that a program must lose without its recall terms."""


def counted(count: float, thing: str) -> str:
    number = _NUMBERS[int(count)] if count < len(_NUMBERS) else f"{count:,.0f}"
    return f"{number} {thing}{'' if count == 1 else 's'}"


def reach_in_words(figures: Scalars) -> str | None:
    found = under("look_ahead/", figures)
    if (reach := found.get("reach")) is None:
        return None
    if not found["beyond/steps"]:
        return (
            f"It picks a right edge at least {RELIABLE} of the time with up to "
            f"{counted(reach, 'edge')} left, which is the most that was tested."
        )
    picks = (
        f"picks a right edge {found['beyond']:.2f} of the time, "
        f"where chance is {found['beyond/chance']:.2f}"
    )
    cases = f"That rests on {found['beyond/steps']:,.0f} choices."
    if not reach:
        return f"Even its nearest choices fall short of {RELIABLE}. Over all, it {picks}. {cases}"
    return f"It looks {counted(reach, 'edge')} ahead. Beyond that it {picks}. {cases}"


def program_direction(figures: Scalars) -> str | None:
    """ "forward", "backward", "both" or "neither". None without a confirmed program."""
    forward, backward = (figures.get(f"program/{way}_steps") for way in ("forward", "backward"))
    if forward is None or backward is None:
        return None
    return ("both" if backward else "forward") if forward else "backward" if backward else "neither"


def program_in_words(figures: Scalars) -> str | None:
    """None if no program was fitted."""
    found = under("program/", figures)
    if "confirmed" not in found:
        return None
    fit = _fit(found)
    if not found["confirmed"]:
        return (
            f"No program was found. The best one has {counted(found['lines'], 'line')} "
            f"besides its outputs. {fit} "
            f"To be confirmed, it needs an overlap of {LEAST_OVERLAP} and a correlation of "
            f"{LEAST_SWAP_CORRELATION}."
        )
    sentences = [f"It runs a short program. {_search(found)}", fit, _errors(found), _recall(found)]
    return " ".join(filter(None, sentences))


def _search(found: dict[str, float]) -> str:
    searches = [
        f"{counted(found[f'{way}_steps'], 'step')} {way} from the {origin}"
        for way, origin in (("forward", "current node"), ("backward", "goal"))
        if found[f"{way}_steps"]
    ]
    joins = "joins neighbouring edges within the list"
    if not searches:
        first = f" It {joins}." if found["joins"] else ""
        return f"No line of it builds on a search from either end of a path.{first}"
    return f"It searches {' and '.join(searches)}{f', and {joins},' * bool(found['joins'])} and then chooses."


def _fit(found: dict[str, float]) -> str:
    overlap = "No step has a choice."
    if "overlap" in found:
        overlap = (
            f"Its probabilities overlap the model's by {found['overlap']:.2f} on "
            f"{found['steps']:,.0f} steps with a choice (a perfect solver's by "
            f"{found['overlap/solver']:.2f})."
        )
    pairs = f"{found['pairs']:,.0f} pair{'s' * (found['pairs'] != 1)}"
    if "swap_correlation" not in found:
        why = "swaps change nothing in it"
        if found["pairs"] < MIN_FOLLOWED:
            why = f"the model follows {pairs}, and {MIN_FOLLOWED} are needed"
        return f"{overlap} Its lines could not be tested, since {why}."
    shuffled = found.get("swap_correlation/shuffled")
    control = "" if shuffled is None else f" ({shuffled:z.2f} with the wrong heads)"
    return (
        f"{overlap} The effects of swapping its lines and the model's heads correlate at "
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
