"""The GPT and its transcoders, as plain torch modules."""

from graphmech.models.decoding import length_batches, pad
from graphmech.models.gpt import GPT, Heads, Hooks, Stream
from graphmech.models.intervention import Intervention
from graphmech.models.reasoner import Reasoner
from graphmech.models.transcoder import Neurons, Transcoder, neurons_of
