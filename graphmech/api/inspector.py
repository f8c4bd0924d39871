"""`Inspector`, which has a method for each question that a user can ask of a model.

A method parses its prompts, checks its arguments, and hands the work to another file. The methods come
in this order: running the model, explaining one prediction, measuring over many prompts, programs and
theories, and feature dashboards. Each group ends with its private helpers, and shared ones come last.

Users hold a `Run`, the subclass that is loaded from a folder, so these docstrings are written for them.
"""

import logging
from collections.abc import Iterable, Sequence
from functools import cache, cached_property, partial
from typing import overload

import numpy

from graphmech.api.ablation import Ablation, measure_ablation
from graphmech.api.answer import Answer, grade_answer, likeliest_tokens
from graphmech.api.check import Check
from graphmech.api.explanation import Explanation, Mechanism
from graphmech.api.generation import choose_sampling, generate_with_interventions
from graphmech.api.loops import change_loops
from graphmech.api.pairs import PromptPair, find_pairs, stream_references
from graphmech.api.patch import Patch, measure_patch
from graphmech.api.prediction import Prediction
from graphmech.api.program import Program
from graphmech.api.selection import At, Names
from graphmech.api.trace import Trace
from graphmech.api.user_input import (
    Prompts,
    TextPair,
    measurable_references,
    parse_prompts,
    patchable_pairs,
)
from graphmech.config.settings import MAX_CASES, MlpNeurons, TraceSettings
from graphmech.errors import GraphmechError
from graphmech.graphs.subgraphs import Split
from graphmech.measurements import Scalars, Subject, under
from graphmech.measurements.cards import Card, feature_cards
from graphmech.measurements.frontier.reading import Probe, why_unreadable
from graphmech.measurements.frontier.rounds import Rounds
from graphmech.measurements.mechanism import Mechanism as MechanismMeasurement
from graphmech.measurements.mechanism.circuit_tests import TraceRanker, trace_ranker
from graphmech.measurements.mechanism.section import patching_verdict
from graphmech.measurements.program import Program as ProgramMeasurement
from graphmech.models import GPT, Reasoner, Transcoder, neurons_of
from graphmech.models.decoding import Sampling
from graphmech.patching.activations import (
    Activations,
    Intervene,
    Replacements,
    next_logits,
    replacing,
)
from graphmech.patching.choosing import choose_contrast
from graphmech.rules.record import PROGRAM_FILE, Record
from graphmech.tasks import Example, Setup, Tokens
from graphmech.tasks.parsing import parse_prompt
from graphmech.theories.checking import MAX_TEST_EXAMPLES
from graphmech.theories.theory import GivenTheory, Theory, function_of
from graphmech.tracing import Logit, attribute, check_length, prune
from graphmech.tracing.frozen import NOT_THROUGH_THOUGHTS
from graphmech.tracing.interventions import Feature
from graphmech.training.trained_on import Mask

logger = logging.getLogger(__name__)

CardsByLayer = list[list[Card | None]]
"""The dashboard of each feature of each layer. A feature that never fired has None."""


class Inspector(Reasoner):
    """A model with its task, which takes prompts as text. Unlike a `Run`, it needs no folder.

    Without a trained `transcoder`, the MLPs' own neurons serve as its features.
    """

    name = ""
    """The run's name, for the titles of pages."""

    def __init__(self, setup: Setup, model: GPT, transcoder: Transcoder | None = None) -> None:
        super().__init__(model, setup.task)
        self.setup = setup
        self.settings = setup.settings
        self.transcoder = self._neurons if transcoder is None else transcoder
        self.world = self.task.world if self.task.has_world else None

    @property
    def metrics(self) -> Scalars:
        """Returns the metrics that a job stored for this model. Only a `Run` has any."""
        return {}

    # Running the model

    def prompts(self, count: int = 10, split: Split = "test") -> list[str]:
        """Returns prompts of the run's own data as text, from the split "train", "val" or "test"."""
        examples = self.setup.source.examples(split, count)
        return [self.task.vocab.decode(example.prompt) for example in examples]

    def roles(self, prompt: str) -> list[str]:
        """Returns the role of each token that the model sees. `patch` and `ablate` take these as `at=`.

        `4 5 S 4 E 5 PATH 4` gives `<START>`, `source`, `target`, `S`, `start`, `E`, `goal`, `PATH`
        and `answer`.
        """
        example = self._parse_one(prompt)
        return [role.typed for role in self.task.layout.roles(example)]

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
        """Returns the model's whole answer, with `.text`, `.correct` and `.grades`.

        Args:
            prompt: Such as "4 5 | 5 7 S 4 E 7". It may end with the start of an answer, which the
                model continues. A list of prompts gives a list of answers.
            replace: Activations to replace at every generated token. See `activations`.
            loops: For a looped model, how many loops to run in this call.
            temperature: Above 0, answers are sampled, and equal prompts are sampled independently.
                Otherwise they are greedy.
            seed: Makes the samples repeat. Without it, each call draws other answers.
        """
        sampling = choose_sampling(temperature, seed)
        inspector = self._with_loops(loops)
        completed = inspector._complete(self._parse_each(prompt), replace, sampling)
        answers = [grade_answer(self.task, example) for example in completed]
        return answers[0] if isinstance(prompt, str) else answers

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
        """Returns the ten likeliest next tokens with their probabilities, as in `{"5": 0.99, ...}`.

        Args:
            prompt: A prompt, with any start of its answer. A list of prompts gives a list of results.
            replace: Activations to replace in the forward pass. See `activations`.
            loops: For a looped model, how many loops to run in this call.
        """
        inputs = self._tokenize(prompt)
        model = self._with_loops(loops).model
        logits = next_logits(model, inputs, replacing(model, inputs, replace))
        predictions = [likeliest_tokens(self.task, row) for row in logits]
        return predictions[0] if isinstance(prompt, str) else predictions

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
        """Returns every activation of one forward pass, as a mapping from these names to tensors.

            residual.D                [position, d_model]       the residual stream after D layers
            query.L, key.L, value.L   [head, position, d_head]
            pattern.L                 [head, query, key]        the attention weights
            head_out.L                [head, position, d_model] what each head adds to the stream
            mlp_in.L, mlp_out.L       [position, d_model]
            logits                    [position, vocabulary]

        Add a head's number to name that head alone, as in "head_out.2.1".

        Args:
            prompt: A prompt, with any start of its answer. A list of prompts gives a list of results.
            replace: Maps names to new values. Each is a tensor, a number, or a function that gets a
                copy of the old value, as in `{"head_out.2.1": 0, "mlp_out.4": lambda old: 2 * old}`.
            loops: For a looped model, how many loops to run in this call.
        """
        model = self._with_loops(loops).model
        by_prompt = Activations.of_each(model, self._tokenize(prompt), replace)
        return by_prompt[0] if isinstance(prompt, str) else by_prompt

    def _with_loops(self, loops: int | None) -> "Inspector":
        """Returns an inspector that runs the same weights for that many loops, or this one for None."""
        if loops is None:
            return self
        setup, model = change_loops(self.setup, self.model, loops)
        return Inspector(setup, model)

    def _complete(
        self,
        examples: Sequence[Example],
        replace: Replacements = None,
        sampling: Sampling | None = None,
    ) -> list[Example]:
        """Returns the examples with the rest of each answer written by the model."""
        # The length of a right answer sets how many tokens the model may write before it is cut off.
        rng = self.setup.source.rng("best")
        references = [self.task.solved(example, rng) for example in examples]
        if not replace:
            return self.continued(examples, references, sampling=sampling)

        def interventions_for(unfinished: Sequence[Example]) -> Intervene:
            return replacing(self.model, [example.tokens for example in unfinished], replace)

        return generate_with_interventions(self, examples, references, interventions_for, sampling)

    # Explaining one prediction

    def explain(self, prompt: str, against: str | None = None) -> Explanation:
        """Explains the next token by activation patching from a second prompt that changes it.

        The result has `.effects`, for the residual stream at each depth and position, and `.circuit()`,
        for the heads and MLPs that carry the difference.

        Args:
            prompt: A prompt, with its answer up to just before the token to explain.
            against: The second prompt, which must have as many tokens. Without it, one is searched for
                by editing one node of one edge.
        """
        second_example = None if against is None else parse_prompt(self.task, against)
        example = self._parse_one(prompt)
        check_length(example.tokens)
        first, second, contrast = choose_contrast(self, example, second_example)
        return Explanation(
            task=self.task,
            first=first,
            second=second,
            contrast=contrast,
            transcoder=self.transcoder,
            cards=lambda: self.cards,
            rank_by_trace=self._trace_ranker(),
            caveat=self._selection_bias_caveat() if against is None else "",
        )

    def next_token(self, prompt: str, against: str | None = None) -> Prediction:
        """Returns a `Prediction`, which gathers what `graphmech.explore` shows about the next token.

        That is the likeliest tokens, the whole answer, the attention patterns, and the result of
        `explain(prompt, against)`. Unlike `trace`, this builds no attribution graph, and so it works for
        a model with latent thoughts too. For the probabilities alone, use `predict`.
        """
        example = self._parse_one(prompt)
        check_length(example.tokens)
        explain = cache(partial(self.explain, prompt, against))
        if against is not None:
            explain()  # so that a bad second prompt is refused now, and not when the page is drawn
        [completed] = self._complete([example])
        return Prediction(
            reasoner=self,
            example=example,
            completed=completed,
            explain=explain,
            known_program=self.known_program,
            frontier_probe=lambda: self._frontier_probe,
            run_name=self.name,
        )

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
        """Returns the attribution graph of the next token, whole and pruned. `graphmech.explore` draws it.

        Args:
            prompt: A prompt, with its answer up to just before the token to explain.
            node_threshold: The share of the influence, from 0 to 1, whose nodes pruning keeps.
            edge_threshold: The same for the links between those nodes.
            target: The token to explain. By default the graph explains the likeliest ones.
            neurons: Whether to use the MLPs' own neurons as features, in place of the transcoders'.
            max_features: The most features in the graph. The others are counted among the errors.
            against: The second prompt for the patching that the explorer shows beside the graph.

        The thresholds and `max_features` default to the run's `trace.*` settings.
        """
        if self.model.settings.feeds_back:
            raise GraphmechError(
                f"{NOT_THROUGH_THOUGHTS}; use run.explain(prompt) or run.next_token(prompt)"
            )
        prediction = self.next_token(prompt, against)
        tokens = prediction.example.tokens
        transcoder = self._transcoder_to_trace(neurons)
        settings = self._trace_settings(transcoder, node_threshold, edge_threshold, max_features)
        logits = None if target is None else [self._target_logit(target, tokens)]
        attribution = attribute(self.model, transcoder, tokens, logits, settings.max_features)
        pruned = prune(attribution.graph, settings.node_threshold, settings.edge_threshold)
        return Trace(
            **vars(prediction),  # A trace is a prediction with four more fields.
            attribution=attribution,
            pruned=pruned,
            settings=settings,
            cards=self._cards_of(transcoder),
        )

    def _selection_bias_caveat(self) -> str:
        """Returns a warning that the second prompt was picked for its effect, with how typical that is."""
        caveat = "The second prompt was searched for, as one that changes the prediction."
        if pairs_tried := self.metrics.get("mechanism/pairs"):
            followed = f"{self.metrics['mechanism/followed_pairs']:,} of {pairs_tried:,}"
            caveat += f" Of pairs that were not picked so, the model follows {followed}."
        return caveat

    def _trace_ranker(self) -> TraceRanker | None:
        """Returns a function that scores heads and MLPs by attribution graphs, if the model has those."""
        if self.model.settings.feeds_back:  # Latent thoughts cannot be traced.
            return None
        max_features = self.transcoder.feature_cap(self.settings.trace.max_features)
        return trace_ranker(
            self.model, self.transcoder, max_features, self.settings.analysis.expand
        )

    @cached_property
    def _frontier_probe(self) -> Probe | None:
        """Fits a linear probe for the nodes that the model's search has reached in each round.

        A round is a loop or a latent thought. The result is None if the model has neither, or if its
        task has no such search to read.
        """
        if not self.model.settings.has_rounds or why_unreadable(self.task):
            return None
        return Probe.fitted(Rounds(self), self.setup)

    def _transcoder_to_trace(self, neurons: bool) -> Transcoder:
        """Returns the features for a trace, and warns if they are neurons that nobody asked for."""
        if neurons:
            return self._neurons
        has_mlps = bool(self.settings.model.d_mlp)
        config_asks_for_neurons = isinstance(self.settings.transcoder, MlpNeurons)
        if self.transcoder is self._neurons and has_mlps and not config_asks_for_neurons:
            logger.warning("This model has no trained transcoders, so its neurons are traced")
        return self.transcoder

    def _trace_settings(
        self,
        transcoder: Transcoder,
        node_threshold: float | None,
        edge_threshold: float | None,
        max_features: int | None,
    ) -> TraceSettings:
        """Returns the run's trace settings with the user's values. `prune` checks the thresholds."""
        if max_features is None:
            max_features = transcoder.feature_cap(self.settings.trace.max_features)
        elif max_features < 1:
            raise GraphmechError(f"max_features={max_features} keeps nothing; use 1 or more")
        changes: dict[str, float] = {"max_features": max_features}
        if node_threshold is not None:
            changes["node_threshold"] = node_threshold
        if edge_threshold is not None:
            changes["edge_threshold"] = edge_threshold
        return self.settings.trace.model_copy(update=changes)

    def _target_logit(self, target: str, prompt: Tokens) -> Logit:
        """Returns the logit of the target token at the prompt's last position."""
        token_ids = self.task.vocab.encode(str(target))
        if len(token_ids) != 1:
            raise GraphmechError(f"the target {target!r} is {len(token_ids)} tokens; name one")
        return Logit(len(prompt) - 1, token_ids[0])

    # Measuring over many prompts

    def pairs(
        self,
        count: int = 200,
        edit: str | None = None,
        edges_left: int | None = None,
        prompts: Prompts | None = None,
        split: Split = "test",
    ) -> list[PromptPair]:
        """Returns minimal pairs for `patch`, each with a `.prompt` and the one it is set `.against`.

        A pair's prompts differ in one token, and the model rightly says different things after them.
        Each pair is made from another prompt, so that they are independent.

        Args:
            count: How many pairs to look for. Fewer may be found.
            edit: Which token differs. "source" and "target" are those ends of an edge that the answer
                rests on, and None is either. "query" is a node of the query.
            edges_left: Keeps only the steps whose token rests on this many edges. For a path, those
                are the edges still to walk.
            prompts: Your own prompts to make pairs from, in place of the split's. Those that have no
                right answer, or that the model was trained on, are left out with a warning.
            split: "train", "val" or "test".
        """
        _check_case_count(count)
        references: Iterable[Example]
        if prompts is None:
            references = stream_references(self.setup.source, split, count)
        else:
            references = self._measurement_input(split, prompts, count).examples
        pairs = find_pairs(self, references, count, edit, edges_left)
        if len(pairs) < count and prompts is None:
            logger.warning("Only %s of %s such pairs were found", len(pairs), count)
        return pairs

    def patch(self, pairs: Iterable[PromptPair | TextPair], name: Names, at: At = None) -> Patch:
        """Returns the effect of running each pair's first prompt with activations from its second.

            run.patch(run.pairs(200, edit="source"), "head_out.2.1", at="target")

        An effect of 0 changes nothing, and 1 moves the model all the way to its second answer. The
        result has `.effects`, their `.mean` and 95% `.interval`, and a `.control`.

        Args:
            pairs: The result of `run.pairs`, or your own, as `[(prompt, against), ...]`. The prompts of
                a pair need equal lengths. Your own pairs are left out, with a warning, if the model
                was trained on them or says the same token after both prompts.
            name: An activation, as `activations` names it, or a list of them to patch together.
            at: A role from `roles`, a position, or a list of either. The default is every position.
        """
        self._check_weights()
        patchable = patchable_pairs(self, pairs, self._was_trained_on)
        return measure_patch(self, patchable, name, at)

    def ablate(
        self,
        name: Names,
        at: At = None,
        how: str = "mean",
        prompts: Prompts | None = None,
        count: int = 200,
        split: Split = "test",
    ) -> Ablation:
        """Returns the accuracy of whole answers: `.intact`, `.ablated`, and under a `.control`.

            run.ablate("head_out.2.1", at="target")

        Args:
            name: An activation, as `activations` names it, or a list of them to ablate together.
            at: A role from `roles`, a position, or a list of either. The default is every position.
                A negative position counts from the last token so far, and so moves as the answer grows.
            how: "mean" sets it to its mean over the tokens of the same role, and "zero" to 0.
            prompts: Your own prompts, in place of the split's. Those that have no right answer, or
                that the model was trained on, are left out with a warning.
            count: How many of the split's prompts to answer.
            split: "train", "val" or "test".
        """
        self._check_weights()
        references = self._measurement_input(split, prompts, count).examples
        return measure_ablation(self, references, name, at, how)

    def mechanism(
        self,
        pairs: int | None = None,
        split: Split = "test",
        edges_left: int | None = None,
        prompts: Prompts | None = None,
    ) -> Mechanism:
        """Runs the job's own patching analysis, which finds the layers at which the edges are used.

        Those are where an edge's two nodes are merged into one token, and where the answer reads it.
        The result has a `.paragraph`, `.figures` and `.tables`, which `docs/mechanism.md` explains.

        Args:
            pairs: How many minimal pairs to try. The default is the run's `analysis.pairs`.
            split: "train", "val" or "test".
            edges_left: Which steps show the order in which the model reads the edges: those this many
                edges from the goal. Unlike in `run.pairs`, the other steps are still patched.
            prompts: Your own prompts to make pairs from, in place of the split's. Those that have no
                right answer, or that the model was trained on, are left out with a warning.
        """
        if pairs is not None and not _is_case_count(pairs):
            raise GraphmechError(
                f"pairs= takes a count from 1 to {MAX_CASES:,}, and prompts= your prompts"
            )
        if edges_left is not None and edges_left < 2:
            raise GraphmechError(f"edges_left={edges_left} has nothing to compare; use 2 or more")
        measurement = MechanismMeasurement(pairs, edges_left)
        result = measurement.take(self._measurement_input(split, prompts))
        verdict = patching_verdict(under("mechanism/", result.figures))
        paragraph = f"{verdict.evidence} {verdict.details}".strip()
        return Mechanism(paragraph, result.figures, result.tables)

    # Programs and theories

    def program(self) -> Program | None:
        """Returns the model's algorithm, as a few rules about which edges its attention heads read.

        Print the result to see it as Python. It is the program that the job stored. If there is none, a
        new one is fitted, which is slow and stores nothing. The result is None unless the tests confirm
        the program at least in part. See `docs/programs.md`.
        """
        record = self._program_record
        if record is None or not record.partly_confirmed:
            return None
        return Program(self, record, self.setup.source)

    def known_program(self) -> Program | None:
        """Returns `self.program()`, or None if that would first have to fit a program."""
        # `_program_record` is the cached fit. It appears in `vars(self)` once it has been computed.
        is_fitted = "_program_record" in vars(self)
        is_stored = bool(self.metrics.get("program/rules"))
        return self.program() if is_fitted or is_stored else None

    def check(
        self, theory: GivenTheory, prompts: Prompts | None = None, count: int | None = None
    ) -> Check:
        """Tests your own theory of the model's algorithm, with the tests that judge its `program`.

        Print the result to see the verdict. `docs/programs.md` shows how to write a theory.

        Args:
            theory: A function that returns the tokens that it allows next, and calls `look` to say
                which heads attend to which edges. Or the path of a file that defines it as `what_next`.
            prompts: Your own prompts, on which alone it is then tested. Without them, it is tested on
                the run's test examples, and also tried on graphs of other shapes.
            count: How many test examples to use, if there are no `prompts`.
        """
        self._check_weights()
        runnable = Theory(function_of(theory), self.task, self.model.settings)
        if prompts is not None:
            return Check.of(self, runnable, self._user_references(prompts), None)
        if count is None:
            count = min(MAX_TEST_EXAMPLES, self.settings.analysis.examples)
        references = self._measurement_input("test", None, count).examples
        return Check.of(self, runnable, references, self.setup.source)

    @cached_property
    def _program_record(self) -> Record | None:
        """Fits a program, and returns its rules and verdict. `Run` first looks for a stored one."""
        return self._measure_program(inherited=None)

    def _measure_program(self, inherited: Record | None) -> Record | None:
        """Tests the inherited program or, without one, fits a new one and tests that.

        A program is inherited from the run that this one was made from, as by `graphmech evaluate`.
        Returns the rules with their verdict. If no program can be fitted, it warns and returns None.
        """
        # This is the job's own measurement. It reads the program to test from its subject, and returns
        # the contents of the files that a job would write.
        subject = self._measurement_input("test", None)
        subject.stored_program = inherited
        result = ProgramMeasurement().take(subject)
        if result.reason:
            logger.warning("No program was fitted, since %s", result.reason)
            return None
        return Record.read(**result.files[PROGRAM_FILE])

    # Feature dashboards

    def card(self, feature: Feature) -> Card | None:
        """Returns a feature's card, which is a small dashboard, or None if it never fired on the examples.

        A card has a `.label` for the tokens on which the feature fires, that label's `.f1` and
        `.chance_f1`, the firing `.rate`, and the `.top` activations. `trace.top_features()` gives features.
        """
        transcoder = self._neurons if feature.is_neuron else self.transcoder
        layers, features = transcoder.layers, transcoder.features
        if not (0 <= feature.layer < layers and 0 <= feature.index < features):
            raise GraphmechError(
                f"there is no {feature}, in {layers} layers of {features:,} features"
            )
        return self._cards_of(transcoder)[feature.layer][feature.index]

    @cached_property
    def cards(self) -> CardsByLayer:
        """Returns every feature's dashboard, as `cards[layer][feature]`. See `card`."""
        if self.transcoder is self._neurons:
            return self._neuron_cards
        return self._make_cards(self.transcoder)

    def _cards_of(self, transcoder: Transcoder) -> CardsByLayer:
        return self.cards if transcoder is self.transcoder else self._neuron_cards

    @cached_property
    def _neurons(self) -> Transcoder:
        """Returns the MLPs' own neurons, wrapped so that they can stand in for a transcoder."""
        return neurons_of(self.model)

    @cached_property
    def _neuron_cards(self) -> CardsByLayer:
        return self._make_cards(self._neurons)

    def _make_cards(self, transcoder: Transcoder) -> CardsByLayer:
        examples = self.setup.source.examples("val", self.settings.analysis.card_examples)
        return feature_cards(self, transcoder, examples)

    # Shared helpers, which turn the user's text into examples

    def _check_weights(self) -> None:
        """Raises if a weight is NaN or infinite. A user may have edited `model` since the last call."""
        for name, weight in self.model.named_parameters():
            if not weight.isfinite().all():
                raise GraphmechError(f"the model's weight {name} is not finite; load the run again")

    def _parse_one(self, prompt: str) -> Example:
        """Checks the weights and parses the prompt, for a method that takes no list of prompts."""
        self._check_weights()
        return parse_prompt(self.task, prompt)

    def _parse_each(self, prompts: Prompts) -> list[Example]:
        """Checks the weights, and parses one prompt or several."""
        self._check_weights()
        return parse_prompts(self.task, prompts)

    def _tokenize(self, prompts: Prompts) -> list[Tokens]:
        """Returns the token ids of each prompt. Raises if one is too long to record its activations."""
        inputs = [example.tokens for example in self._parse_each(prompts)]
        check_length(max(inputs, key=len, default=()))
        return inputs

    def _user_references(self, prompts: Prompts) -> list[Example]:
        """Returns those of the user's prompts that can be measured, each with a right answer."""
        return measurable_references(self.setup, self._parse_each(prompts), self._was_trained_on)

    def _measurement_input(
        self, split: Split, prompts: Prompts | None, count: int | None = None
    ) -> Subject:
        """Returns what a measurement takes: this model, with the `.examples` to measure it on.

        Those are the user's prompts or, without any, `count` examples of the split.
        """
        if count is None:
            count = self.settings.analysis.examples
        else:
            _check_case_count(count)
        references = [] if prompts is None else self._user_references(prompts)
        return Subject(self.setup, self.model, self.transcoder, split, count, given=references)

    def _was_trained_on(self, examples: Sequence[Example]) -> Mask:
        """Returns, for each example, whether training could have drawn it. `Run` knows whether it did."""
        source = self.setup.source
        return numpy.array([source.may_be_trained_on(example.graph) for example in examples])


def _is_case_count(count: object) -> bool:
    """Returns whether this is a number of prompts or pairs that can be measured."""
    return type(count) is int and 1 <= count <= MAX_CASES  # `isinstance` would let True through


def _check_case_count(count: int) -> None:
    if not _is_case_count(count):
        raise GraphmechError(f"{count} cases cannot be measured; use 1 to {MAX_CASES:,}")
