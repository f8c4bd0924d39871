"""The run folder: its config, how it is written, loaded, analysed and exported."""
