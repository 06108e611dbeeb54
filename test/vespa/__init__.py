"""Tests of the emitted output against Vespa's Java config model and evaluator."""
