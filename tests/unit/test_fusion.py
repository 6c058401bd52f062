"""The `fusion` pipeline's vector layout and its combined score."""

import numpy as np
import pytest

from broker import vectors
from cloud_matcher.enrolment.photos import read_photo
from cloud_matcher.errors import CentreError
from cloud_matcher.recognition.classifiers.fusion import FusionClassifier
from cloud_matcher.recognition.gallery import Gallery
from cloud_matcher.recognition.pipelines import FUSION, get_pipeline
from model_registry.errors import ModelError
from model_registry.extractors.block_svd import BlockSvd
from model_registry.extractors.fusion import BLOCK_SIZE, GABOR_SIZE, Fusion
from model_registry.extractors.gabor import Gabor
from model_registry.vision.geometry import ALIGNED_SIDE, resize_image

PART_INDICES = np.split(np.arange(Fusion.shape[1]), [GABOR_SIZE, GABOR_SIZE + BLOCK_SIZE])


@pytest.fixture(scope="module")
def photos():
    """Synthetic vectors, as people x photos x dimensions."""
    rng = np.random.default_rng(0)
    means = rng.normal(size=(10, 1, Fusion.shape[1]))
    return (means + 0.3 * rng.normal(size=(10, 4, Fusion.shape[1]))).astype(np.float32)


@pytest.fixture(scope="module")
def gallery(photos):
    templates = {str(index): list(person[:3, None]) for index, person in enumerate(photos)}
    return Gallery.fit(FUSION, templates, 0.001)


def test_every_part_uses_full_quantisation_range(models, orl):
    face = resize_image(read_photo(orl[5][0]), (ALIGNED_SIDE, ALIGNED_SIDE))
    encoded = vectors.encode_vector(models["fusion"].extractor.extract_features(face))
    quantised = np.frombuffer(encoded, np.int8, offset=4)
    assert [np.abs(quantised[indices]).max() for indices in PART_INDICES] == [127] * 3


def test_extractor_rejects_oversized_wavelet_part():
    with pytest.raises(ModelError, match="320 components; the limit is 128"):
        Fusion(Gabor(), BlockSvd(), BlockSvd())


@pytest.mark.parametrize("indices", PART_INDICES, ids=["gabor", "blocks", "wavelets"])
def test_score_depends_on_direction_of_each_part_but_not_its_scale(photos, gallery, indices):
    probes = np.tile(photos[0, 3], (3, 1))
    probes[1, indices] *= 0.2
    probes[2, indices] = photos[1, 3, indices]
    original, scaled, replaced = gallery.compute_similarity(probes)[:, gallery.people.index("0")]
    assert scaled == pytest.approx(original, rel=1e-3)
    assert replaced < 0.99 * original


def test_stored_gallery_gives_same_scores(photos, gallery):
    restored = Gallery.from_bytes(FUSION, gallery.to_bytes())
    assert isinstance(restored.classifiers[0], FusionClassifier)
    probes = photos[:, 3]
    assert np.array_equal(restored.compute_similarity(probes), gallery.compute_similarity(probes))
    assert restored.identify_face(probes[:1]).person == "0"


@pytest.mark.parametrize("name", ["fusion+bp", "gabor+fusion"])
def test_fusion_cannot_be_combined(name):
    with pytest.raises(CentreError, match="there is no pipeline"):
        get_pipeline(name)
