"""Measurements: pure functions, with thin torchmetrics accumulators on top."""
