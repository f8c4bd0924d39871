import torch

from graphmech import Measurement, Metric, Panel, Picture, Result, Series, Verdict


class Confidence(Measurement):
    """Is the model sure of its right answers?"""

    needs = ("right answers",)
    metrics = (
        Metric(
            "confidence/weakest",
            label="Weakest token",
            meaning="the probability of the least sure token of a right answer",
            cases=("confidence/answers", "answer"),
            controls={"chance": "confidence/chance"},
            curve="Confidence",
        ),
    )

    def measure(self, subject):
        weakest = torch.stack([tokens.min() for tokens in subject.likelihoods(subject.right[:200])])
        metrics = {
            "confidence/weakest": weakest.mean(),
            "confidence/chance": 1 / len(subject.task.vocab),
            "confidence/answers": len(weakest),
        }
        levels = [tenth / 10 for tenth in range(11)]
        rows = [{"level": at, "share": float((weakest >= at).float().mean())} for at in levels]
        return Result(metrics, {"confidence": rows})

    def verdicts(self, found):
        weakest, cases = found["confidence/weakest"], found["confidence/answers"]
        tone, answer = ("good", "It is sure.") if weakest > 0.9 else ("mixed", "It has doubts.")
        yield Verdict(tone, answer, f"Its least sure token gets {weakest:.3f}.", cases)

    def describe(self, found):
        table = found.table("confidence")
        line = Series("", table["level"], table["share"])
        panel = Panel("", [line], x_label="Weakest token, at least", y_label="Share of answers")
        yield Picture("confidence", "How many answers reach each level.", [panel])
