import io
import struct
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pillow_heif
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageCms, ImageOps

from classgraft.errors import InputError
from classgraft.readers.images import open_image

CORNERS = np.array([[[200, 40, 40], [40, 200, 40]], [[40, 40, 200], [220, 220, 40]]], np.uint8)
PICTURE = Image.fromarray(CORNERS).resize((96, 64), Image.Resampling.NEAREST)


def saved(image, kind, **settings):
    buffer = io.BytesIO()
    if kind == "HEIF":
        pillow_heif.from_pillow(image).save(buffer, **settings)
    else:
        image.save(buffer, kind, **settings)
    return buffer.getvalue()


def assert_shows(image, expected=PICTURE, within=5):
    assert (image.mode, image.size) == ("RGB", expected.size)
    difference = np.asarray(image, float) - np.asarray(expected.convert("RGB"), float)
    assert np.abs(difference).mean() < within


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "AVIF", "HEIF", "GIF", "BMP", "TIFF"])
def test_every_format_opens_whatever_its_extension(tmp_path, kind):
    (tmp_path / "a.JPG").write_bytes(saved(PICTURE, kind))
    assert_shows(open_image(tmp_path / "a.JPG"))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "AVIF", "HEIF", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation_is_applied_once(kind, orientation):
    stored = PICTURE.copy()
    stored.getexif()[0x0112] = orientation
    stored.info["exif"] = stored.getexif().tobytes()
    shown = open_image(saved(PICTURE, kind, exif=stored.info["exif"]))
    assert_shows(shown, ImageOps.exif_transpose(stored))
    assert_shows(open_image(shown), shown)


def test_broken_metadata_does_not_hide_the_picture():
    assert_shows(open_image(saved(PICTURE, "JPEG", exif=b"Exif\0\0junk", icc_profile=b"junk")))


@pytest.mark.parametrize(
    ("mode", "kind"),
    [("CMYK", "JPEG"), ("CMYK", "TIFF"), ("L", "JPEG"), ("P", "PNG"), ("1", "PNG")],
)
def test_colour_modes(mode, kind):
    stored = PICTURE.convert(mode)
    assert_shows(open_image(saved(stored, kind)), stored)


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_what_is_transparent_is_white(mode):
    stored = Image.new("RGBA", (2, 1), (0, 0, 0, 0))
    stored.putpixel((1, 0), (0, 0, 0, 255))
    stored = stored.quantize() if mode == "P" else stored.convert(mode)
    assert np.asarray(open_image(saved(stored, "PNG"))).tolist() == [[[255] * 3, [0] * 3]]


@pytest.mark.parametrize(
    ("dtype", "scale", "kind"),
    [("uint16", 257, "PNG"), (">u2", 257, "TIFF"), ("int32", 257, "TIFF"), ("f4", 1 / 255, "TIFF")],
)
def test_deep_greys_are_scaled_and_not_clipped(dtype, scale, kind):
    grey = PICTURE.convert("L")
    deep = Image.fromarray((np.asarray(grey, float) * scale).astype(dtype))
    assert_shows(open_image(saved(deep, kind)), grey, within=0.01)


def test_a_colour_profile_is_applied_unless_it_is_srgb():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    assert open_image(saved(PICTURE, "PNG", icc_profile=srgb)).tobytes() == PICTURE.tobytes()
    # The same profile with its red and blue primaries exchanged.
    swapped = srgb.replace(b"rXYZ", b"....").replace(b"bXYZ", b"rXYZ").replace(b"....", b"bXYZ")
    data = saved(Image.fromarray(np.asarray(PICTURE)[..., ::-1]), "PNG", icc_profile=swapped)
    with ThreadPoolExecutor(4) as pool:
        for shown in pool.map(open_image, [data] * 16):
            assert_shows(open_image(shown), within=1)


def test_a_large_jpeg_is_decoded_smaller_only_on_request():
    data = saved(PICTURE.resize((2000, 1000)), "JPEG")
    assert open_image(data).size == (2000, 1000)
    assert open_image(data, at_least=224).size == (500, 250)
    assert open_image(data, at_least=251).size == (1000, 500)


def test_a_heic_photo_is_not_read_from_its_thumbnail():
    photo = PICTURE.resize((384, 256))
    photo.info["thumbnails"] = [96]
    data = saved(photo, "HEIF")
    assert pillow_heif.open_heif(io.BytesIO(data)).info["thumbnails"]
    assert_shows(open_image(data, at_least=32), photo)


def test_only_heic_needs_its_decoder(monkeypatch):
    heic, png = saved(PICTURE, "HEIF"), saved(PICTURE, "PNG")
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    assert_shows(open_image(png))
    with pytest.raises(InputError, match="pip install pillow-heif"):
        open_image(heic)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_reduced_jpeg_says_where_the_picture_lies(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    y, x = np.mgrid[:201, :321]
    waves = Image.fromarray((127 + 60 * np.sin(x / 15) + 60 * np.sin(y / 15)).astype(np.uint8))
    data = saved(waves, "JPEG", exif=exif, quality=95)
    full, reduced = open_image(data), open_image(data, at_least=25)
    assert reduced.info["full_size"] == full.size and "box" not in full.info
    assert_shows(reduced.resize(full.size, box=reduced.info["box"]), full, within=2.5)


def test_the_users_own_image_is_unchanged():
    image = Image.open(io.BytesIO(saved(PICTURE.convert("CMYK"), "JPEG", comment="mine")))
    assert_shows(open_image(image, at_least=8))
    assert (image.mode, image.size, image.info["comment"]) == ("CMYK", PICTURE.size, b"mine")


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "AVIF", "HEIF"])
@pytest.mark.parametrize("share", [0, 0.05, 0.8])
def test_a_truncated_file_is_refused_by_name(tmp_path, kind, share):
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 255, (64, 64, 3), np.uint8))
    data = saved(noise, kind)
    (tmp_path / "cut.jpg").write_bytes(data[: int(share * len(data))])
    with pytest.raises(InputError, match=r"cut\.jpg"):
        open_image(tmp_path / "cut.jpg")


def test_a_missing_file_and_postscript_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"gone\.jpg: No such file"):
        open_image(tmp_path / "gone.jpg")
    with pytest.raises(InputError, match="not an image"):
        open_image(saved(PICTURE, "EPS"))


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=150)
@given(st.sampled_from(["JPEG", "PNG", "WEBP", "TIFF"]), st.integers(0, 300), st.integers(0, 255))
def test_a_damaged_image_opens_or_raises_our_error(kind, at, byte):
    data = saved(PICTURE, kind)
    try:
        assert open_image(data[:at] + struct.pack("B", byte) + data[at + 1 :]).mode == "RGB"
    except InputError as error:
        assert str(error).startswith("The image")
