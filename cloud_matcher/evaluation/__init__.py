"""Measuring accuracy with the code that doors and matchers run."""
