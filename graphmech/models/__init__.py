"""The GPT and its transcoders, as plain torch modules.

Read in this order:

- `gpt.py` has the model, its only forward pass, and the `Hooks` that record or change that pass.
  `norm.py` and `initialization.py` hold two of its details.
- `intervention.py` names the activations, and describes one change to one of them.
- `decoding.py` runs batches of prompts and generates answers.
- `reasoner.py` pairs a model with its task, which is what the layers above work with.
- `transcoder.py` has the sparse replacements for the MLPs.
- `loops.py` runs a looped model at another number of loops.
- `bundle.py` exports a model to TransformerLens, and `families/` imports models from elsewhere.
- `devices.py` checks the name of a device, and `precision.py` keeps the analysis in full float32.

Terms of our own:

- The *stream* is the residual stream.
- A *looped* model runs all its blocks but the first several times. A *block* is a set of weights, and a
  *layer* is one run of a block. Layers count from 0, and the model's *depth* is their number.
- A *latent thought* is a position whose input is not a token's embedding, but the model's own final
  state at the position before. A placeholder token marks it in the prompt.
- A *trace* is an attribution graph of one prediction, as `tracing/` builds it.
"""

from graphmech.models.decoding import length_batches, pad
from graphmech.models.gpt import GPT, Heads, Hooks, Stream
from graphmech.models.intervention import Intervention
from graphmech.models.reasoner import Reasoner
from graphmech.models.transcoder import Neurons, Transcoder, neurons_of
