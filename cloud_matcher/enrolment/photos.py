"""Decoding untrusted photos, and extracting the face crop that is stored."""

import io
import math
import re
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import cast

import cv2
import numpy as np
import pi_heif
from PIL import Image as Pillow
from PIL import ImageOps, UnidentifiedImageError

from cloud_matcher.enrolment.files import PhotoFile
from cloud_matcher.errors import PhotoError
from model_registry.vision.crops import (
    CROP_FACE_PIXELS,
    CROP_SIDE,
    check_crop_quality,
    encode_face_crop,
)
from model_registry.vision.detectors import Detector
from model_registry.vision.face import Face, Image
from model_registry.vision.geometry import downscale_image
from model_registry.vision.quality import MIN_FACE_PIXELS, AlignedFace, QualityIssue

MAX_MEGAPIXELS = 80
MAX_WEBP_MEGAPIXELS = 55
"""Its decoder takes 16 bytes a pixel, however small the file is."""

MAX_SIDE_PIXELS = 65_535
MAX_JPEG_SCANS = 100
_JPEG_SIGNATURE = b"\xff\xd8"
_JPEG_SCAN = re.compile(rb"\xff\xda\x00[\x08\x0a\x0c\x0e]")
# The size and version of an `infe` box, which describes one item.
_HEIC_ITEM = re.compile(rb"infe(?<=(....)infe)([\0-\3])", re.DOTALL)
_MAX_HEIC_ITEM_BYTES = 1024
_FORMATS = ("JPEG", "PNG", "WEBP", "HEIF", "BMP", "TIFF", "GIF", "PPM")
_FULL_SIDE, _REDUCED_SIDE = 2048, 1024
_DRAFT_RATIO = 0.7
_MIN_FACE_RATIOS = (1 / 12, 1 / 40)
_BYSTANDER_SIZE_RATIO = 0.5

pi_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)


def read_photo(source: Path | bytes, side: int = _FULL_SIDE) -> Image:
    """Decode `source`, apply its EXIF orientation, and downscale it to at most `side` pixels."""
    size_error = PhotoError(f"it is over the limit of {MAX_MEGAPIXELS} megapixels")
    try:
        content = source if isinstance(source, bytes) else PhotoFile.from_path(source).read()
        if content[4:8] == b"ftyp" and not _has_valid_item_labels(content):
            raise PhotoError("it cannot be read: its list of HEIC items is damaged")
        with Pillow.open(io.BytesIO(content), formats=_FORMATS) as photo:
            if photo.width * photo.height > MAX_MEGAPIXELS * 10**6:
                raise size_error
            _validate_decoding_cost(photo, content)
            pixels = _decode_reduced(photo, int(side * _DRAFT_RATIO))
    except Pillow.DecompressionBombError as error:
        raise size_error from error
    except UnidentifiedImageError as error:
        raise PhotoError(
            "it is not a JPEG, PNG, WebP, HEIC, BMP, TIFF, GIF or PGM picture"
        ) from error
    except PhotoError:
        raise
    except Exception as error:  # Pillow's errors for a corrupt file share no narrower base
        cause = str(error) or type(error).__name__
        raise PhotoError(f"it cannot be read: {cause:.300}") from error
    image = cast("Image", cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR))
    return downscale_image(image, max(image.shape) / side)[0]


def crop_photo_file(detector: Detector, content: bytes) -> bytes:
    """Crop the face in `content`. A JPEG decodes faster when reduced, so that is tried first."""
    if content.startswith(_JPEG_SIGNATURE):
        with suppress(PhotoError):
            photo = read_photo(content, _REDUCED_SIDE)
            is_full_resolution = max(photo.shape) < _REDUCED_SIDE * _DRAFT_RATIO
            min_size = MIN_FACE_PIXELS if is_full_resolution else CROP_FACE_PIXELS
            return crop_subject(detector, photo, min_size)
    return crop_subject(detector, read_photo(content))


def crop_subject(detector: Detector, photo: Image, min_size: float = MIN_FACE_PIXELS) -> bytes:
    """Return a JPEG crop of the only face in `photo`, which must be at least `min_size` pixels."""
    padded, margin = _pad_image(photo)
    faces = _detect_faces(detector, padded)
    if not faces:
        raise PhotoError(QualityIssue.UNCLEAR.value)
    subject, *others = sorted(faces, key=lambda face: -face.size)
    # A much smaller face, or one partly outside the image, is a bystander.
    whole_faces = [face for face in others if face.transform(1, -margin).is_within(photo)]
    if whole_faces and whole_faces[0].size >= subject.size * _BYSTANDER_SIZE_RATIO:
        raise PhotoError("it shows more than one face; crop it to the person")
    if subject.size < min_size:
        raise PhotoError(QualityIssue.SMALL.value)
    return encode_face_crop(padded, subject)


def detect_central_face(detector: Detector, photo: Image) -> tuple[Image, Face]:
    """Return the padded `photo` and its most central face: the subject, in research data sets."""
    padded, _ = _pad_image(photo)
    faces = _detect_faces(detector, padded)
    if not faces:
        raise PhotoError(QualityIssue.UNCLEAR.value)
    centre = np.array(padded.shape[1::-1]) / 2
    return padded, min(faces, key=lambda face: math.dist(face.centre, centre))


def align_crop(detector: Detector, crop: bytes) -> AlignedFace:
    if not _is_valid_crop(crop):
        raise PhotoError(f"it is not a JPEG of {CROP_SIDE} pixels a side")
    result = check_crop_quality(detector, crop)
    if isinstance(result, QualityIssue):
        raise PhotoError(result.value)
    return result


def _decode_reduced(photo: Pillow.Image, min_side: int) -> Image:
    """Return upright RGB pixels, reduced towards `min_side` before any step that copies them."""
    photo.draft("RGB", (min_side, min_side))
    photo.load()
    reduced = _convert_to_rgb(photo).reduce(max(min(photo.size) // min_side, 1))
    reduced.info = photo.info
    ImageOps.exif_transpose(reduced, in_place=True)
    return np.asarray(reduced)


def _convert_to_rgb(photo: Pillow.Image) -> Pillow.Image:
    if photo.mode.startswith("I"):
        # Pillow clips 16-bit grey at 255 instead of scaling it.
        photo = Pillow.fromarray((np.asarray(photo) >> 8).astype(np.uint8))
    return photo if photo.mode == "RGB" else photo.convert("RGB")


def _has_valid_item_labels(heic: bytes) -> bool:
    """pi-heif crashes the process if an item's type or content type is not UTF-8."""
    for item in _HEIC_ITEM.finditer(heic):
        start, size = item.start(1), int.from_bytes(item[1])
        labels_offset = start + (18 if item[2] == b"\3" else 16)
        if not 16 <= size <= _MAX_HEIC_ITEM_BYTES:
            return False
        labels = heic[labels_offset : start + size]
        if not labels[:4].isascii() or "\ufffd" in labels.decode(errors="replace"):
            return False
    return True


def _is_valid_crop(crop: bytes) -> bool:
    """Check the size of a door's `crop` first, because OpenCV decodes any declared size."""
    with (
        suppress(OSError, ValueError, Pillow.DecompressionBombError),
        Pillow.open(io.BytesIO(crop), formats=["JPEG"]) as header,
    ):
        return header.size == (CROP_SIDE, CROP_SIDE) and (
            cv2.imdecode(np.frombuffer(crop, np.uint8), cv2.IMREAD_REDUCED_COLOR_8) is not None
        )
    return False


def _validate_decoding_cost(photo: Pillow.Image, content: bytes) -> None:
    if max(photo.size) > MAX_SIDE_PIXELS:
        raise PhotoError(f"it is over the limit of {MAX_SIDE_PIXELS:,} pixels a side")
    if photo.format == "WEBP" and photo.width * photo.height > MAX_WEBP_MEGAPIXELS * 10**6:
        raise PhotoError(f"it is over the limit of {MAX_WEBP_MEGAPIXELS} megapixels for WebP")
    # A scan costs ten bytes in the file, and a pass over the whole image to decode.
    scans = _JPEG_SCAN.finditer(content) if photo.format in ("JPEG", "MPO") else ()
    if any(islice(scans, MAX_JPEG_SCANS, None)):
        raise PhotoError(f"it is over the limit of {MAX_JPEG_SCANS} JPEG scans; save it again")


def _pad_image(photo: Image) -> tuple[Image, int]:
    """Pad `photo`, because detectors miss a face that fills the image, as in a passport photo."""
    margin = min(photo.shape[:2]) // 4
    return np.pad(photo, ((margin, margin), (margin, margin), (0, 0))), margin


def _detect_faces(detector: Detector, image: Image) -> list[Face]:
    for ratio in _MIN_FACE_RATIOS:
        detections = detector.detect(image, ratio * max(image.shape))
        refined = (detector.refine(image, face) for face in detections)
        if faces := [face for face in refined if face]:
            return faces
    return []
