"""A back-propagation network and its posterior converter (Zhao, Zhang, Gao and Zhang, 2007)."""

import numpy as np
from sklearn.linear_model import Ridge
from sklearn.neural_network import MLPRegressor

from cloud_matcher.recognition.classifiers.base import Classifier
from cloud_matcher.recognition.classifiers.whitening import fit_nuisance, whiten_features
from cloud_matcher.recognition.linear_algebra import EPSILON, Labels, to_float32, to_one_hot
from model_registry.vision.face import Floats

_BATCH_SIZE = 64
_OUTPUT_RIDGE = 0.1
_MIN_EPOCHS = 20


class BpClassifier(Classifier):
    """A sigmoid (tanh) hidden layer and linear outputs, trained to one-hot by squared error."""

    def __init__(
        self, hidden: int = 128, steps: int = 400, decay: float = 0.5, whitening: float | None = 1.0
    ) -> None:
        self.hidden = hidden
        self.steps = steps
        self.decay = decay
        self.whitening = whitening

    def _fit_encoded(self, vectors: Floats, labels: Labels) -> None:
        self.centre_ = vectors.mean(axis=0)
        self.nuisance_ = fit_nuisance(vectors, labels, self.whitening)
        inputs = whiten_features(vectors - self.centre_, self.nuisance_)
        self.scale_ = float(inputs.std()) + EPSILON
        batch_size = min(_BATCH_SIZE, len(inputs))
        epochs = max(self.steps * batch_size // len(inputs), _MIN_EPOCHS)
        network = MLPRegressor(
            # Linear outputs cannot separate more classes than there are hidden units.
            hidden_layer_sizes=[max(self.hidden, len(self.classes_))],
            activation="tanh",
            alpha=self.decay * vectors.shape[1] / len(self.classes_),
            batch_size=batch_size,
            learning_rate_init=0.003,
            random_state=np.random.RandomState(0),
        )
        # An extra output stops scikit-learn from treating one class as a 1-D regression target.
        targets = np.pad(to_one_hot(labels), ((0, 0), (0, 1)))
        for _ in range(epochs):
            network.partial_fit(inputs / self.scale_, targets)
        self.hidden_weights_, self.hidden_biases_ = network.coefs_[0], network.intercepts_[0]
        # With many people, gradients are too small to fit the output layer, so solve it directly.
        hidden = self._compute_activations(vectors)
        alpha = _OUTPUT_RIDGE * hidden.var(axis=0).mean() * len(hidden) + EPSILON
        outputs = Ridge(alpha=alpha).fit(hidden, targets)
        self.weights_, self.biases_ = (
            to_float32(outputs.coef_[:-1].T),
            to_float32(outputs.intercept_[:-1]),
        )

    def compute_similarity(self, vectors: Floats) -> Floats:
        """Return the paper's posterior. It is normalised per face, so cannot reject an impostor."""
        errors = np.abs(1 - self._compute_activations(vectors) @ self.weights_ - self.biases_)
        return to_float32(1 - errors / (errors.max(axis=1, keepdims=True) + EPSILON))

    def _compute_activations(self, vectors: Floats) -> Floats:
        inputs = whiten_features(vectors - self.centre_, self.nuisance_) / self.scale_
        return to_float32(np.tanh(inputs @ self.hidden_weights_ + self.hidden_biases_))
