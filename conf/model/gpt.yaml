d_model: 96
layers: 5
heads: 4
rope_base: 10000
init: torch  # PyTorch's defaults, or gpt2 for a standard deviation of 0.02
