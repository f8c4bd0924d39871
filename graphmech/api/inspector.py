"""A model with its task, asked in text. It needs no folder."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, cached_property, partial
from typing import overload

from graphmech.api.answer import Answer, graded
from graphmech.api.explanation import Explanation, Mechanism
from graphmech.api.program import Program
from graphmech.api.trace import Trace, likeliest
from graphmech.config.settings import OwnNeurons
from graphmech.errors import GraphmechError
from graphmech.graphs.subgraphs import Split
from graphmech.measurements import mechanism, program
from graphmech.measurements.cards import Card, feature_cards
from graphmech.measurements.findings import Findings
from graphmech.measurements.mechanism.circuit_tests import trace_ranker
from graphmech.measurements.mechanism.paragraph import patching_verdict
from graphmech.measurements.subject import Subject
from graphmech.measurements.tally import Scalars
from graphmech.models.gpt import GPT
from graphmech.models.reasoner import Reasoner
from graphmech.models.transcoder import Transcoder, neurons_of
from graphmech.patching.activations import Activations, Replacement
from graphmech.patching.choosing import contrasting
from graphmech.patching.labels import HeadLabels, label_heads
from graphmech.programs.record import PROGRAM_FILE, Record
from graphmech.tasks.example import Example
from graphmech.tasks.parsing import parse_prompt
from graphmech.tasks.setup import Setup
from graphmech.tracing.attribution import Logit, attribute
from graphmech.tracing.frozen import check_length
from graphmech.tracing.interventions import Feature
from graphmech.tracing.pruning import prune

logger = logging.getLogger(__name__)
_LABEL_EXAMPLES = 32


class Inspector(Reasoner):
    """Without trained transcoders, `transcoder` holds the MLPs' own neurons."""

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
        return [
            self.task.vocab.decode(one.prompt) for one in self.setup.source.examples(split, count)
        ]

    @overload
    def answer(self, prompt: str) -> Answer: ...  # type: ignore[overload-overlap]
    @overload
    def answer(self, prompt: Iterable[str]) -> list[Answer]: ...
    def answer(self, prompt: str | Iterable[str]) -> Answer | list[Answer]:
        """For one prompt, or for each of many."""
        if isinstance(prompt, str):
            return graded(self.task, self._complete([parse_prompt(self.task, prompt)])[0])
        examples = []
        for place, text in enumerate(prompt):
            try:
                examples.append(parse_prompt(self.task, text))
            except GraphmechError as error:
                raise GraphmechError(f"the prompt at index {place}: {error}") from None
        return [graded(self.task, one) for one in self._complete(examples)]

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
        example = parse_prompt(self.task, prompt)
        explain = cache(partial(self.explain, prompt, against))
        if against is not None:
            explain()  # so that a bad one is refused at once
        transcoder = self._neurons if neurons else self.transcoder
        expects_neurons = neurons or isinstance(self.settings.transcoder, OwnNeurons)
        if transcoder is self._neurons and self.settings.model.d_mlp and not expects_neurons:
            logger.warning("This model has no trained transcoders, so its neurons are traced")
        if max_features is not None and max_features < 1:
            raise GraphmechError(f"max_features={max_features} keeps nothing; use 1 or more")
        asked = {
            "node_threshold": node_threshold,
            "edge_threshold": edge_threshold,
            "max_features": max_features
            or transcoder.feature_cap(self.settings.trace.max_features),
        }
        given = {name: value for name, value in asked.items() if value is not None}
        settings = self.settings.trace.model_copy(update=given)
        logits = None
        if target is not None:
            tokens = self.task.vocab.encode(str(target))
            if len(tokens) != 1:
                raise GraphmechError(
                    f"the target {target!r} is {len(tokens)} tokens; name just one"
                )
            logits = [Logit(len(example.tokens) - 1, tokens[0])]
        attribution = attribute(
            self.model, transcoder, example.tokens, logits, settings.max_features
        )
        pruned = prune(attribution.graph, settings.node_threshold, settings.edge_threshold)
        [completed], cards = self._complete([example]), self._cards_of(transcoder)
        traced = example, completed, attribution, pruned, settings
        return Trace(self.task, *traced, cards, explain, lambda: self._head_labels)

    def explain(self, prompt: str, against: str | None = None) -> Explanation:
        """Patch the prompt with a second one: `against`, or else a minimal pair that is found."""
        other = None if against is None else parse_prompt(self.task, against)
        example = parse_prompt(self.task, prompt)
        check_length(example.tokens)
        prompts = contrasting(self, example, other)
        cap = self.transcoder.feature_cap(self.settings.trace.max_features)
        ranker = trace_ranker(self.model, self.transcoder, cap, self.settings.analysis.expand)
        return Explanation(self.task, *prompts, self.transcoder, lambda: self.cards, ranker)

    def program(self) -> Program | None:
        """The one that the job stored, or else a new fit. None if no program is confirmed."""
        record = self._program
        return Program(self.task, record.code) if record and record.confirmed else None

    @cached_property
    def _program(self) -> Record | None:
        found = program.Program().take(self._subject("test"))
        if found.reason:
            logger.warning("No program was fitted, since %s", found.reason)
            return None
        return Record(**found.files[PROGRAM_FILE])

    def _subject(self, split: Split) -> Subject:
        examples = self.settings.analysis.examples
        return Subject(self.setup, self.model, self.transcoder, split, examples)

    def mechanism(
        self, pairs: int | None = None, split: Split = "test", edges_left: int | None = None
    ) -> Mechanism:
        """Patch many minimal pairs, as the job does.

        Read layers are compared on the steps with `edges_left` edges still to walk.
        """
        if pairs is not None and pairs < 1:
            raise GraphmechError(f"pairs={pairs} measures nothing; use 1 or more")
        if edges_left is not None and edges_left < 2:
            raise GraphmechError(
                f"edges_left={edges_left} leaves no edges to compare; use 2 or more"
            )
        found = mechanism.Mechanism(pairs, edges_left).take(self._subject(split))
        verdict = patching_verdict(Findings(self.metrics | found.figures, task=self.task))
        return Mechanism(verdict.details, found.figures, found.tables)

    def activations(
        self, prompt: str, replace: Mapping[str, Replacement] | None = None
    ) -> Activations:
        """Every activation by name, from a pass in which those in `replace` are replaced."""
        tokens = parse_prompt(self.task, prompt).tokens
        check_length(tokens)
        return Activations(self.model, tokens, replace)

    def predict(
        self, prompt: str, replace: Mapping[str, Replacement] | None = None
    ) -> dict[str, float]:
        """The likeliest next tokens of that same pass."""
        return likeliest(self.task, self.activations(prompt, replace)["logits"][-1])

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
    def _head_labels(self) -> HeadLabels:
        return label_heads(self, self.setup.source.examples("val", _LABEL_EXAMPLES))

    @cached_property
    def _neurons(self) -> Transcoder:
        return neurons_of(self.model)

    @cached_property
    def _neuron_cards(self) -> list[list[Card | None]]:
        return self._make_cards(self._neurons)

    def _make_cards(self, transcoder: Transcoder) -> list[list[Card | None]]:
        examples = self.setup.source.examples("val", self.settings.analysis.card_examples)
        return feature_cards(self, transcoder, examples)

    def _complete(self, examples: Sequence[Example]) -> list[Example]:
        rng = self.setup.source.rng("best")
        return self.continued(examples, [self.task.solved(one, rng) for one in examples])
