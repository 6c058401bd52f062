"""Classifiers: the centre's half of a pipeline, as scikit-learn estimators."""

BAND_WEIGHTS = (0.85, 0.07, 0.05, 0.03)
"""Those of `lle_svm`. They are here so that a pipeline is validated without scikit-learn."""
