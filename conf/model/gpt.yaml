d_model: 96
layers: 5
loops: 1            # how often the layers after the first run, with the same weights each time
thoughts: null      # how many latent thoughts come between the prompt and the answer
pause: false        # whether each thought is a pause token, and not the model's own last state
stream_norm: false  # whether the stream is scaled to a size of 1 before each layer but the first
heads: 2            # wide heads and slow rotations make node ids easier to match
rope_base: 1000000
init: torch         # PyTorch's defaults; gpt2 for a standard deviation of 0.02; or nearby, where head 1.1 starts on nearby tokens
mlp_ratio: 4        # an MLP's width over d_model; 0 is attention only
positions: rope     # rotary; or learned, or none
tied: false         # whether the unembedding shares the embedding's weights
fixed_embeddings: false  # whether the embeddings are orthogonal and never trained
context: 2048       # the most tokens that it reads
activation: gelu    # or gelu_tanh, relu or silu
gated: false        # whether the MLP multiplies that by a second input, as Llama's does
norm: layer         # or rms, or none
norm_eps: 1.0e-5
