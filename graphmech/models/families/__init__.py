"""Converts models from other libraries into our `GPT`. A family is one library's architecture.

Read `reading.py` first. It has the two objects that every converter takes: a checkpoint's config as
`Options`, and its tensors as `Weights`. A converter takes what it understands out of both, and whatever
is left over is an error, so that no model is silently computed wrong.

- `gpt2.py` converts Hugging Face's GPT-2, and nanoGPT.
- `llama.py` converts Hugging Face's Llama.
- `lens.py` converts TransformerLens's models.
- `hugging_face.py` has what the converters of GPT-2 and Llama share.

`store/importing.py` reads the files and chooses the converter.
"""
