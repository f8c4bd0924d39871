"""The GPT and its transcoders, as plain torch modules."""
