"""A bundle loaded for inference. Doors and enrolment share this code."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from model_registry.bundle import Bundle
from model_registry.errors import ModelError
from model_registry.extractors.base import Extractor
from model_registry.extractors.block_svd import BlockSvd, BlockSvdV1
from model_registry.extractors.embedder import Embedder
from model_registry.extractors.fusion import Fusion
from model_registry.extractors.gabor import Gabor
from model_registry.extractors.wavelets import (
    BAND_TRANSFORMS,
    Basis,
    ProjectedBands,
    get_band_transform,
)
from model_registry.manifest import Manifest
from model_registry.vision.detectors import CascadeDetector, Detector, YuNet
from model_registry.vision.liveness import LivenessDetector

_FIXED_EXTRACTORS: dict[str, Callable[[], Extractor]] = {"gabor": Gabor, "block-svd": BlockSvd}


@dataclass(frozen=True)
class FaceModel:
    manifest: Manifest
    detector: Detector
    extractor: Extractor
    liveness: LivenessDetector | None
    """None only if the signed manifest disables liveness. A missing file raises instead."""

    version: int | None

    @classmethod
    def load(cls, bundle: Bundle) -> Self:
        manifest = bundle.manifest
        extractor = _load_extractor(bundle)
        detector = (
            YuNet(bundle.read_member("yunet.onnx"))
            if manifest.detector == "yunet"
            else CascadeDetector(locate_eyes=manifest.preprocessing > 1)
        )
        liveness_graphs = [
            (bundle.read_member(member), span) for member, span in manifest.liveness.items()
        ]
        liveness = LivenessDetector(liveness_graphs) if liveness_graphs else None
        return cls(manifest, detector, extractor, liveness, bundle.version)


def _load_extractor(bundle: Bundle) -> Extractor:
    name, input_format = bundle.manifest.extractor, bundle.manifest.embedder
    if input_format:
        return Embedder(bundle.read_member(f"{name}.onnx"), input_format)
    if name in BAND_TRANSFORMS:
        basis = Basis(*(bundle.read_array(f"{part}.npy") for part in Basis._fields))
        bands = ProjectedBands(get_band_transform(bundle.manifest), basis)
        return Fusion(Gabor(), BlockSvd(), bands) if name == "fusion" else bands
    if name == "block-svd" and bundle.manifest.preprocessing == 1:
        return BlockSvdV1()
    if name in _FIXED_EXTRACTORS:
        return _FIXED_EXTRACTORS[name]()
    raise ModelError(f"this Doorward has no {name!r} extractor: upgrade it")
