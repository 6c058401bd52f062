import cv2
import numpy as np
import pillow_heif
import pytest
from PIL import ExifTags, Image

from cloud_matcher.enrolment.extraction import FaceExtractor
from cloud_matcher.enrolment.files import list_photo_paths
from cloud_matcher.enrolment.photos import align_crop, crop_photo_file, crop_subject, read_photo
from cloud_matcher.errors import CentreError, MemoryLimitError, PhotoError
from cloud_matcher.recognition.pipelines import GABOR_2DKDA
from cloud_matcher.training.builder import build_bundle
from cloud_matcher.training.downloads import ModelFiles
from cloud_matcher.validation import normalise_text
from cloud_matcher.workers.pool import WorkerPool

TRANSPOSE_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}


def extract_vector(model, image):
    crop = crop_subject(model.detector, image)
    return model.extractor.extract_features(align_crop(model.detector, crop).aligned)


@pytest.mark.parametrize("orientation", TRANSPOSE_BY_ORIENTATION)
def test_read_photo_applies_exif_orientation(orl, tmp_path, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    with Image.open(orl[5][0]) as photo:
        photo.transpose(TRANSPOSE_BY_ORIENTATION[orientation]).save(tmp_path / "a.png", exif=exif)
    assert np.array_equal(read_photo(tmp_path / "a.png"), read_photo(orl[5][0]))


@pytest.mark.parametrize("orientation", TRANSPOSE_BY_ORIENTATION)
@pytest.mark.parametrize("image_format", ["JPEG", "WEBP", "HEIF"])
def test_phone_photo_enrols_in_any_orientation(sface, orl, tmp_path, image_format, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    with Image.open(orl[5][0]) as photo:
        stored = (
            photo.resize((368, 448)).convert("RGB").transpose(TRANSPOSE_BY_ORIENTATION[orientation])
        )
    if image_format == "HEIF":
        pillow_heif.from_pillow(stored).save(tmp_path / "a", exif=exif.tobytes())
    else:
        stored.save(tmp_path / "a", image_format, exif=exif)
    upright = read_photo(tmp_path / "a").astype(int)
    assert np.abs(upright - cv2.resize(read_photo(orl[5][0]), (368, 448))).mean() < 5
    assert (
        extract_vector(sface, read_photo(tmp_path / "a"))
        @ extract_vector(sface, read_photo(orl[5][0]))
        > 0.9
    )


@pytest.mark.parametrize(
    ("name", "mode", "zoom"),
    [
        ("a.JPG", "RGB", 69),
        ("a.jpg", "CMYK", 3),
        ("a.png", "RGBA", 3),
        ("a.webp", "RGB", 3),
        ("a.gif", "P", 1),
    ],
)
def test_features_match_across_formats_and_colour_modes(sface, orl, tmp_path, name, mode, zoom):
    with Image.open(orl[5][0]) as photo:
        photo.resize((92 * zoom, 112 * zoom)).convert(mode).save(tmp_path / name)
    assert (
        extract_vector(sface, read_photo(tmp_path / name))
        @ extract_vector(sface, read_photo(orl[5][0]))
        > 0.9
    )


def test_small_face_in_large_photo_is_cropped_at_full_resolution(sface, orl):
    photo = np.full((4032, 3024, 3), 90, np.uint8)
    photo[1000:1224, 1400:1584] = cv2.resize(read_photo(orl[5][0]), (184, 224))
    crop = crop_photo_file(sface.detector, cv2.imencode(".jpg", photo)[1].tobytes())
    features = sface.extractor.extract_features(align_crop(sface.detector, crop).aligned)
    assert features @ extract_vector(sface, read_photo(orl[5][0])) > 0.85


def test_read_photo_error_names_cause(orl, tmp_path):
    (tmp_path / "text.jpg").write_text("not a picture")
    (tmp_path / "cut.pgm").write_bytes(orl[5][0].read_bytes()[:3000])
    (tmp_path / "huge.pgm").write_bytes(b"P5 9000 9000 255 ")
    (tmp_path / "vast.pgm").write_bytes(b"P5 90000 90000 255 ")
    expected_messages = {
        "text.jpg": "not a JPEG",
        "cut.pgm": "cannot be read",
        "huge.pgm": "80 megapixels",
        "vast.pgm": "80 megapixels",
        "gone.jpg": "No such file",
    }
    for name, message in expected_messages.items():
        with pytest.raises(PhotoError, match=message):
            read_photo(tmp_path / name)


@pytest.mark.parametrize(
    ("degrade", "message"),
    [
        (np.zeros_like, "no clear face"),
        (lambda photo: photo[:1, :1], "no clear face"),
        (lambda photo: np.hstack([photo, photo]), "more than one face"),
        (lambda photo: cv2.resize(photo, None, fx=0.45, fy=0.45), "move closer"),
        (lambda photo: cv2.GaussianBlur(photo, (0, 0), 3), "blurred"),
    ],
)
def test_low_quality_photo_is_rejected(sface, orl, degrade, message):
    with pytest.raises(PhotoError, match=message):
        extract_vector(sface, degrade(read_photo(orl[5][0])))


def test_list_photo_paths_skips_metadata_files(tmp_path):
    for name in ("a.jpg", ".DS_Store", "._a.jpg", "Thumbs.db"):
        (tmp_path / name).touch()
    assert list_photo_paths([tmp_path]) == [tmp_path / "a.jpg"]


def test_normalise_text_composes_unicode_and_collapses_whitespace():
    assert normalise_text(" Zoe\u0308 \t O'Brien ", "a name") == "Zo\u00eb O'Brien"


@pytest.mark.parametrize("name", ["", "  ", "a\0b", "\x1b[2J", "\udcff", "x" * 201])
def test_normalise_text_rejects_invalid_name(name):
    with pytest.raises(CentreError, match="a name"):
        normalise_text(name, "a name")


def encode_blank_webp(side):
    """Return a valid lossless WebP of 38 bytes, whatever its `side`."""
    size = ((side - 1) | (side - 1) << 14).to_bytes(4, "little")
    pixels = bytes.fromhex("0750c1e295b1ff8188e87f0000")
    return b"RIFF\x1e\0\0\0WEBPVP8L\x11\0\0\0/" + size + pixels


def test_read_photo_rejects_oversized_webp_from_header():
    with pytest.raises(PhotoError, match="55 megapixels for WebP"):
        read_photo(encode_blank_webp(7417))


def test_extract_face_decodes_within_worker_memory_limit(orl, tmp_path):
    bundle_bytes = build_bundle(GABOR_2DKDA, ModelFiles(tmp_path), liveness=False)
    extractor = FaceExtractor(
        bundle_bytes, WorkerPool("test", max_memory_mib=256, timeout_seconds=120)
    )
    with pytest.raises(MemoryLimitError, match="256 MiB"):
        extractor.extract_face(encode_blank_webp(4500), is_crop=False)
    assert extractor.extract_face(orl[5][0].read_bytes(), is_crop=False).aligned.shape == (
        112,
        112,
        3,
    )
