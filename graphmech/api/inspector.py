"""A model with its task, asked in text. It needs no folder."""

import logging
import math
import random
from collections.abc import Iterable, Sequence
from functools import cache, cached_property, partial
from itertools import chain, compress
from numbers import Integral, Real
from typing import cast, overload

import numpy

from graphmech.api.answer import Answer, graded, likeliest
from graphmech.api.check import Check
from graphmech.api.explanation import Explanation, Mechanism
from graphmech.api.interventions import (
    Ablation,
    At,
    Intervene,
    Names,
    Patch,
    ablate,
    answers_under,
    patch,
)
from graphmech.api.loops import looped
from graphmech.api.pairs import (
    PromptPair,
    TextPair,
    own_pairs,
    prompt_pairs,
    that_change_the_prediction,
)
from graphmech.api.prediction import Prediction
from graphmech.api.program import Program
from graphmech.api.trace import Trace
from graphmech.config.settings import MAX_CASES, OwnNeurons
from graphmech.errors import GraphmechError
from graphmech.graphs.subgraphs import Split
from graphmech.measurements import Scalars, Subject, mechanism, program, under
from graphmech.measurements.cards import Card, feature_cards
from graphmech.measurements.frontier.reading import Probe, why_unreadable
from graphmech.measurements.frontier.rounds import Rounds
from graphmech.measurements.mechanism.circuit_tests import trace_ranker
from graphmech.measurements.mechanism.section import patching_verdict
from graphmech.models import GPT, Reasoner, Transcoder, neurons_of
from graphmech.models.decoding import Sampling
from graphmech.patching.activations import Activations, Replacements, next_logits, replacing
from graphmech.patching.choosing import contrasting
from graphmech.rules.record import PROGRAM_FILE, Record
from graphmech.tasks import Example, Setup, Tokens
from graphmech.tasks.parsing import parse_prompt
from graphmech.tasks.source import MAX_DRAWN
from graphmech.theories.checking import EXAMPLES
from graphmech.theories.theory import GivenTheory, Theory, function_of
from graphmech.tracing import Logit, attribute, check_length, prune
from graphmech.tracing.frozen import NOT_THROUGH_THOUGHTS
from graphmech.tracing.interventions import Feature
from graphmech.training.trained_on import Mask

logger = logging.getLogger(__name__)
_TRIES = 20
"""Prompts for each pair that is asked for."""
Prompts = str | Iterable[str]


def _count_aloud(count: int, what: str, why: str) -> None:
    if count:
        logger.warning("%s that are not measured, since %s: %s", what, why, count)


def _sampling(temperature: float | None, seed: int | None) -> Sampling | None:
    """Returns None for greedy answers. Without a seed, each call draws other answers."""
    if temperature is None and seed is not None:
        raise GraphmechError(
            "seed= has no effect on greedy answers; drop it, or give temperature=1"
        )
    if temperature is None:
        return None
    if not isinstance(temperature, Real) or not 0 <= temperature < math.inf:
        raise GraphmechError(f"temperature={temperature!r} is not allowed; use a number from 0 up")
    if seed is not None and not (isinstance(seed, Integral) and 0 <= seed < 2**63):
        raise GraphmechError(f"seed={seed!r} is not allowed; use a whole number from 0 up")
    if temperature == 0:
        return None
    return Sampling.seeded(
        float(temperature), random.getrandbits(62) if seed is None else int(seed)
    )


class Inspector(Reasoner):
    """Without trained transcoders, `transcoder` holds the MLPs' own neurons."""

    name = ""

    def __init__(self, setup: Setup, model: GPT, transcoder: Transcoder | None = None) -> None:
        super().__init__(model, setup.task)
        self.setup = setup
        self.settings = setup.settings
        self.transcoder = transcoder or self._neurons
        self.world = self.task.world if self.task.has_world else None

    @property
    def metrics(self) -> Scalars:
        """What is known of it already."""
        return {}

    def prompts(self, count: int = 10, split: Split = "test") -> list[str]:
        """Prompts of the run's own data, as text."""
        examples = self.setup.source.examples(split, count)
        return [self.task.vocab.decode(one.prompt) for one in examples]

    @overload
    def answer(  # type: ignore[overload-overlap]
        self,
        prompt: str,
        replace: Replacements = None,
        loops: int | None = None,
        temperature: float | None = None,
        seed: int | None = None,
    ) -> Answer: ...
    @overload
    def answer(
        self,
        prompt: Iterable[str],
        replace: Replacements = None,
        loops: int | None = None,
        temperature: float | None = None,
        seed: int | None = None,
    ) -> list[Answer]: ...
    def answer(
        self,
        prompt: Prompts,
        replace: Replacements = None,
        loops: int | None = None,
        temperature: float | None = None,
        seed: int | None = None,
    ) -> Answer | list[Answer]:
        """Answers one prompt, or each of many. The activations in `replace` are replaced at every step.

        With a `temperature` above 0 the answers are sampled, and equal prompts are drawn apart.
        """
        sampling = _sampling(temperature, seed)
        completed = self._with_loops(loops)._complete(self._parsed(prompt), replace, sampling)
        answers = [graded(self.task, one) for one in completed]
        return answers[0] if isinstance(prompt, str) else answers

    def _with_loops(self, loops: int | None) -> "Inspector":
        """The same weights, run for so many loops. None keeps the model as it is."""
        return self if loops is None else Inspector(*looped(self.setup, self.model, loops))

    def _parsed(self, prompts: Prompts) -> list[Example]:
        self._check_weights()
        if isinstance(prompts, str) or not isinstance(prompts, Iterable):
            return [parse_prompt(self.task, prompts)]
        examples = []
        for place, text in enumerate(prompts):
            try:
                examples.append(parse_prompt(self.task, text))
            except GraphmechError as error:
                raise GraphmechError(f"the prompt at index {place}: {error}") from None
        return examples

    def _check_weights(self) -> None:
        for name, weight in self.model.named_parameters():
            if not weight.isfinite().all():
                raise GraphmechError(f"the model's weight {name} is not finite; load the run again")

    def _one(self, prompt: str) -> Example:
        self._check_weights()
        return parse_prompt(self.task, prompt)

    def trace(
        self,
        prompt: str,
        *,
        node_threshold: float | None = None,
        edge_threshold: float | None = None,
        target: str | None = None,
        neurons: bool = False,
        max_features: int | None = None,
        against: str | None = None,
    ) -> Trace:
        """The attribution graph of the next token: of the likeliest ones, or of `target`.

        The explorer sets it beside `explain(prompt, against)`.
        """
        if self.model.settings.feeds_back:
            raise GraphmechError(
                f"{NOT_THROUGH_THOUGHTS}; use run.explain(prompt) or run.next_token(prompt)"
            )
        step = self.next_token(prompt, against)
        example = step.example
        transcoder = self._neurons if neurons else self.transcoder
        expects_neurons = neurons or isinstance(self.settings.transcoder, OwnNeurons)
        if transcoder is self._neurons and self.settings.model.d_mlp and not expects_neurons:
            logger.warning("This model has no trained transcoders, so its neurons are traced")
        if max_features is not None and max_features < 1:
            raise GraphmechError(f"max_features={max_features} keeps nothing; use 1 or more")
        max_features = max_features or transcoder.feature_cap(self.settings.trace.max_features)
        asked = {"node_threshold": node_threshold, "edge_threshold": edge_threshold}
        given = {name: value for name, value in asked.items() if value is not None}
        settings = self.settings.trace.model_copy(update=given | {"max_features": max_features})
        logits = None
        if target is not None:
            tokens = self.task.vocab.encode(str(target))
            if len(tokens) != 1:
                raise GraphmechError(f"the target {target!r} is {len(tokens)} tokens; name one")
            logits = [Logit(len(example.tokens) - 1, tokens[0])]
        attribution = attribute(self.model, transcoder, example.tokens, logits, max_features)
        pruned = prune(attribution.graph, settings.node_threshold, settings.edge_threshold)
        cards = self._cards_of(transcoder)
        return Trace(
            **vars(step), attribution=attribution, pruned=pruned, settings=settings, cards=cards
        )

    def next_token(self, prompt: str, against: str | None = None) -> Prediction:
        """The next token, for the explorer. It has all that a trace has, but for the attribution graph."""
        example = self._one(prompt)
        check_length(example.tokens)
        explain = cache(partial(self.explain, prompt, against))
        if against is not None:
            explain()  # so that a bad one is refused at once
        [completed] = self._complete([example])
        return Prediction(
            self, example, completed, explain, self.known_program, lambda: self._probe, self.name
        )

    @cached_property
    def _probe(self) -> Probe | None:
        if not self.model.settings.has_rounds or why_unreadable(self.task):
            return None
        return Probe.fitted(Rounds(self), self.setup)

    def explain(self, prompt: str, against: str | None = None) -> Explanation:
        """Patch the prompt with a second one: `against`, or else a minimal pair that is found."""
        other = None if against is None else parse_prompt(self.task, against)
        example = self._one(prompt)
        check_length(example.tokens)
        prompts = contrasting(self, example, other)
        caveat = "The second prompt was searched for, as one that changes the prediction."
        if tried := self.metrics.get("mechanism/pairs"):
            followed = f"{self.metrics['mechanism/followed_pairs']:,} of {tried:,}"
            caveat += f" Of pairs that were not picked so, the model follows {followed}."
        caveat = "" if against else caveat
        cap = self.transcoder.feature_cap(self.settings.trace.max_features)
        ranker = None
        if not self.model.settings.feeds_back:
            ranker = trace_ranker(self.model, self.transcoder, cap, self.settings.analysis.expand)
        return Explanation(self.task, *prompts, self.transcoder, lambda: self.cards, ranker, caveat)

    def program(self) -> Program | None:
        """The one that the job stored, or else a new fit. None unless it is at least partly confirmed."""
        record = self._program
        return (
            Program(self, record, self.setup.source) if record and record.partly_confirmed else None
        )

    def known_program(self) -> Program | None:
        """The same, but None where that would take a new fit."""
        is_known = "_program" in vars(self) or self.metrics.get("program/rules")
        return self.program() if is_known else None

    def check(
        self, theory: GivenTheory, prompts: Prompts | None = None, count: int | None = None
    ) -> Check:
        """Tests a theory: a function, or the path of a file that defines `what_next`.

        It is tested on so many test examples and tried on graphs of other shapes, or on your prompts alone.
        """
        self._check_weights()
        runnable = Theory(function_of(theory), self.task, self.model.settings)
        if prompts is not None:
            return Check.of(self, runnable, self._measurable(prompts), None)
        if count is None:
            count = min(EXAMPLES, self.settings.analysis.examples)
        return Check.of(
            self, runnable, self._subject("test", None, count).examples, self.setup.source
        )

    @cached_property
    def _program(self) -> Record | None:
        return self._tested(None)

    def _tested(self, stored: Record | None) -> Record | None:
        subject = self._subject("test", None)
        subject.stored_program = stored
        found = program.Program().take(subject)
        if found.reason:
            logger.warning("No program was fitted, since %s", found.reason)
            return None
        return Record.read(**found.files[PROGRAM_FILE])

    def _subject(self, split: Split, prompts: Prompts | None, count: int | None = None) -> Subject:
        if count is not None and not (type(count) is int and 1 <= count <= MAX_CASES):
            raise GraphmechError(f"{count} cases cannot be measured; use 1 to {MAX_CASES:,}")
        given = [] if prompts is None else self._measurable(prompts)
        count = count or self.settings.analysis.examples
        return Subject(self.setup, self.model, self.transcoder, split, count, given=given)

    def _measurable(self, prompts: Prompts) -> list[Example]:
        """The user's prompts, each with a right answer in place of any that was typed.

        Every method that measures given prompts takes them from here. It leaves out, and counts
        aloud, those that have no right answer and those that the model was trained on.
        """
        given = self._parsed(prompts)
        answerable = list(filter(self.task.has_answer, given))
        if not answerable:
            raise GraphmechError("prompts= holds no prompt that has a right answer; give some")
        untrained = list(compress(answerable, ~self._was_trained_on(answerable)))
        if not untrained:
            raise GraphmechError(
                "the model was trained on the graph of every prompt in prompts=, so none can be "
                "measured; give others, or ask for its answers with run.answer(prompts)"
            )
        _count_aloud(len(given) - len(answerable), "Prompts", "they have no right answer")
        _count_aloud(len(answerable) - len(untrained), "Prompts", "the model was trained on them")
        rng = self.setup.source.rng("given")
        return [self.task.solved(example, rng) for example in untrained]

    def _was_trained_on(self, examples: Sequence[Example]) -> Mask:
        """With no folder to look in, this holds for every graph that training could have drawn."""
        return numpy.array([self.setup.source.may_be_trained_on(one.graph) for one in examples])

    def mechanism(
        self,
        pairs: int | None = None,
        split: Split = "test",
        edges_left: int | None = None,
        prompts: Prompts | None = None,
    ) -> Mechanism:
        """Patch many minimal pairs, as the job does: those of the split's prompts, or of yours.

        Read layers are compared on the steps with `edges_left` edges still to walk.
        """
        if pairs is not None and not (type(pairs) is int and 1 <= pairs <= MAX_CASES):
            raise GraphmechError(
                f"pairs= takes a count from 1 to {MAX_CASES:,}, and prompts= your prompts"
            )
        if edges_left is not None and edges_left < 2:
            raise GraphmechError(f"edges_left={edges_left} has nothing to compare; use 2 or more")
        found = mechanism.Mechanism(pairs, edges_left).take(self._subject(split, prompts))
        verdict = patching_verdict(under("mechanism/", found.figures))
        paragraph = f"{verdict.evidence} {verdict.details}".strip()
        return Mechanism(paragraph, found.figures, found.tables)

    def roles(self, prompt: str) -> list[str]:
        """One for each token that the model sees. `at=` takes these."""
        return [role.typed for role in self.task.layout.roles(self._one(prompt))]

    def pairs(
        self,
        count: int = 200,
        edit: str | None = None,
        edges_left: int | None = None,
        prompts: Prompts | None = None,
        split: Split = "test",
    ) -> list[PromptPair]:
        """Minimal pairs that the model follows, each from another prompt.

        `edit` is "source" or "target" for that end of an evidence edge, None for either, or "query".
        """
        subject = self._subject(split, prompts, count)
        drawn = (
            self.setup.source.examples(split, n * count)[(n - 1) * count :]
            for n in range(1, min(_TRIES, MAX_DRAWN // count) + 1)
        )
        references = chain.from_iterable(drawn) if prompts is None else subject.examples
        found = prompt_pairs(self, references, count, edit, edges_left)
        if len(found) < count and prompts is None:
            logger.warning("Only %s of %s such pairs were found", len(found), count)
        return found

    def patch(self, pairs: Iterable[PromptPair | TextPair], name: Names, at: At = None) -> Patch:
        """The effect of taking activations, at some roles or positions, from each pair's second prompt.

        `pairs` come from `run.pairs`, or are your own: two prompts of equal length each.
        The activations of a list are patched together.
        """
        self._check_weights()
        return patch(self, self._patchable(pairs), name, at)

    def _patchable(self, pairs: Iterable[PromptPair | TextPair]) -> list[PromptPair]:
        """Of a user's own pairs, those that were not trained on and that change the prediction."""
        given = list(pairs) if isinstance(pairs, Iterable) else []
        if given and all(isinstance(pair, PromptPair) for pair in given):
            return cast(list[PromptPair], given)
        own = own_pairs(self.task, given)
        trained_first = self._was_trained_on([pair.first.example for pair in own])
        trained_second = self._was_trained_on([pair.second.example for pair in own])
        untrained = list(compress(own, ~(trained_first | trained_second)))
        if not untrained:
            raise GraphmechError(
                "the model was trained on a graph of every pair, so none can be measured; give "
                "others, or look at one pair with run.explain(prompt, against)"
            )
        changing = that_change_the_prediction(self, untrained)
        _count_aloud(len(own) - len(untrained), "Pairs", "the model was trained on them")
        _count_aloud(len(untrained) - len(changing), "Pairs", "the model says the same after both")
        return changing

    def ablate(
        self,
        name: Names,
        at: At = None,
        how: str = "mean",
        prompts: Prompts | None = None,
        count: int = 200,
        split: Split = "test",
    ) -> Ablation:
        """The accuracy with and without some activations, each set to its "mean" or to "zero"."""
        self._check_weights()
        return ablate(self, self._subject(split, prompts, count).examples, name, at, how)

    @overload
    def activations(  # type: ignore[overload-overlap]
        self, prompt: str, replace: Replacements = None, loops: int | None = None
    ) -> Activations: ...
    @overload
    def activations(
        self, prompt: Iterable[str], replace: Replacements = None, loops: int | None = None
    ) -> list[Activations]: ...
    def activations(
        self, prompt: Prompts, replace: Replacements = None, loops: int | None = None
    ) -> Activations | list[Activations]:
        """Every activation by name, from a pass in which those in `replace` are replaced."""
        found = Activations.of_each(self._with_loops(loops).model, self._traceable(prompt), replace)
        return found[0] if isinstance(prompt, str) else found

    @overload
    def predict(  # type: ignore[overload-overlap]
        self, prompt: str, replace: Replacements = None, loops: int | None = None
    ) -> dict[str, float]: ...
    @overload
    def predict(
        self, prompt: Iterable[str], replace: Replacements = None, loops: int | None = None
    ) -> list[dict[str, float]]: ...
    def predict(
        self, prompt: Prompts, replace: Replacements = None, loops: int | None = None
    ) -> dict[str, float] | list[dict[str, float]]:
        """The likeliest next tokens of that same pass."""
        prompts = self._traceable(prompt)
        model = self._with_loops(loops).model
        logits = next_logits(model, prompts, replacing(model, prompts, replace))
        found = [likeliest(self.task, one) for one in logits]
        return found[0] if isinstance(prompt, str) else found

    def _traceable(self, prompts: Prompts) -> list[Tokens]:
        rows = [one.tokens for one in self._parsed(prompts)]
        check_length(max(rows, key=len, default=()))
        return rows

    def card(self, feature: Feature) -> Card | None:
        """None for a feature that never fired on the examples behind the cards."""
        owner = self._neurons if feature.is_neuron else self.transcoder
        if not (0 <= feature.layer < owner.layers and 0 <= feature.index < owner.features):
            raise GraphmechError(
                f"there is no {feature}, in {owner.layers} layers of {owner.features:,} features"
            )
        return self._cards_of(owner)[feature.layer][feature.index]

    def _cards_of(self, transcoder: Transcoder) -> list[list[Card | None]]:
        return self.cards if transcoder is self.transcoder else self._neuron_cards

    @cached_property
    def cards(self) -> list[list[Card | None]]:
        neurons = self.transcoder is self._neurons
        return self._neuron_cards if neurons else self._make_cards(self.transcoder)

    @cached_property
    def _neurons(self) -> Transcoder:
        return neurons_of(self.model)

    @cached_property
    def _neuron_cards(self) -> list[list[Card | None]]:
        return self._make_cards(self._neurons)

    def _make_cards(self, transcoder: Transcoder) -> list[list[Card | None]]:
        examples = self.setup.source.examples("val", self.settings.analysis.card_examples)
        return feature_cards(self, transcoder, examples)

    def _complete(
        self,
        examples: Sequence[Example],
        replace: Replacements = None,
        sampling: Sampling | None = None,
    ) -> list[Example]:
        def intervening(begun: Sequence[Example]) -> Intervene:
            return replacing(self.model, [example.tokens for example in begun], replace)

        rng = self.setup.source.rng("best")
        best = [self.task.solved(example, rng) for example in examples]
        if replace:
            return answers_under(self, examples, best, intervening, sampling)
        return self.continued(examples, best, sampling=sampling)
