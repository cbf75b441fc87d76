"""Opening an image as the picture that a viewer shows."""

import io
import os
from functools import lru_cache
from pathlib import Path
from typing import IO

import numpy as np
from PIL import ExifTags, Image, ImageCms, JpegImagePlugin, UnidentifiedImageError

from classgraft import limits
from classgraft.errors import ClassgraftError, InputError

# Pillow knows more, among them EPS, which it would hand to another program to run.
_FORMATS = ("PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "PPM", "JPEG2000", "ICO")
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def open_image(
    source: str | os.PathLike[str] | bytes | Image.Image,
    *,
    name: str | None = None,
    at_least: int | None = None,
) -> Image.Image:
    """Return an upright, opaque, 8-bit sRGB image. A PIL source is never changed.

    With `at_least`, a JPEG file may be decoded at a half, a quarter or an eighth of its size,
    as long as its shorter side keeps that many pixels. Its `info` then has the upright
    `full_size`, and the `box` that the picture fills. Safe to call from many threads.
    """
    name = name or ("The image" if isinstance(source, bytes | Image.Image) else os.fspath(source))
    try:
        if isinstance(source, Image.Image):
            return _as_shown(source, name)
        with io.BytesIO(source) if isinstance(source, bytes) else Path(source).open("rb") as file:
            image = _open(file, name)
            limits.check_pixels(*image.size, name)
            # The draft of a HEIC file is its embedded thumbnail, which may show something else.
            if at_least and image.format == "JPEG":
                return _reduced(image, name, at_least)
            return _as_shown(image, name)
    except ClassgraftError:
        raise
    except ImportError as error:
        raise InputError(f"{name} is HEIC. To read it, run: pip install pillow-heif") from error
    except UnidentifiedImageError as error:
        raise InputError(f"{name} is not an image, or is damaged. Replace or remove it.") from error
    except Image.DecompressionBombError as error:
        raise InputError(f"{name} is too large: {error} Scale the image down.") from error
    except Exception as error:  # Decoders raise nearly every kind of error on damaged files.
        if isinstance(error, OSError) and error.strerror:
            raise InputError(f"Cannot read {name}: {error.strerror}.") from error
        raise InputError(f"{name} is damaged: {error}. Replace or remove it.") from error


def _open(file: IO[bytes], name: str) -> Image.Image:
    start = file.read(32)
    file.seek(0)
    if not start:
        raise InputError(f"{name} is an empty file. Replace or remove it.")
    if start.startswith(b"\xff\xd8\xff"):
        # Image.open would warn of a phone's 108 megapixels, and refuse its 200.
        return JpegImagePlugin.JpegImageFile(file)
    if start[8:12] in _HEIF_BRANDS and b"avif" not in start:
        from pillow_heif import HeifImageFile  # Used directly, it registers nothing with Pillow.

        return HeifImageFile(file)
    # Not Image.open, which Ultralytics patches to install a package for any file that it fails on.
    Image.preinit()
    for kind in _FORMATS:
        if kind not in Image.OPEN:
            Image.init()
        factory, accepts = Image.OPEN[kind]
        if accepts and accepts(start[:16]) is True:
            return factory(file, "")
    raise UnidentifiedImageError


def _reduced(image: Image.Image, name: str, at_least: int) -> Image.Image:
    full_size = image.size
    draft = image.draft(None, (at_least, at_least))
    if draft is None or image.size == full_size:
        return _as_shown(image, name)
    shown = _as_shown(image, name)
    # The last row and column are partly padding, and turning the picture moves them.
    orientation = _orientation(image)
    _, _, width, height = draft[1]
    left = image.width - width if orientation in (2, 3, 7, 8) else 0
    top = image.height - height if orientation in (3, 4, 6, 7) else 0
    if orientation in (5, 6, 7, 8):
        left, top, width, height, full_size = top, left, height, width, full_size[::-1]
    shown.info |= {"full_size": full_size, "box": (left, top, left + width, top + height)}
    return shown


def _as_shown(image: Image.Image, name: str) -> Image.Image:
    limits.check_pixels(*image.size, name)
    if not image.width or not image.height:
        raise InputError(f"{name} has no pixels. Replace or remove it.")
    image.load()
    turn = _UPRIGHT.get(_orientation(image))
    shown = _in_srgb(_in_8_bits(image), image.info.get("icc_profile"))
    if turn is not None:
        shown = shown.transpose(turn)
    if shown is not image:
        shown.info = {}  # Or a second pass would turn it and convert its colours again.
    return shown


def _orientation(image: Image.Image) -> int:
    try:
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # A viewer shows the picture whatever is wrong with its metadata.
        return 1


def _in_8_bits(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips deep greys, which turns them white."""
    if not image.mode.startswith(("I", "F")):
        return image
    values = np.nan_to_num(np.asarray(image, dtype=np.float32))
    black, brightest = min(float(values.min()), 0.0), float(values.max())
    ranges = {"F": (1, 255, 65535), "I": (255, 65535)}.get(image.mode, (65535,))
    white = next((top for top in ranges if brightest <= top), brightest)
    return Image.fromarray(np.rint((values - black) * (255 / (white - black))).astype(np.uint8))


def _in_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    alpha = None
    if image.has_transparency_data:
        image = image.convert("RGBA")
        alpha = image.getchannel("A")
    if image.mode not in ("RGB", "CMYK"):
        image = image.convert("RGB")
    if profile and (transform := _transform(profile, image.mode)):
        image = transform.apply(image)
    elif image.mode == "CMYK":
        image = image.convert("RGB")
    if alpha is None:
        return image
    return Image.composite(image, Image.new("RGB", image.size, "white"), alpha)


@lru_cache(maxsize=16)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """The way from a colour profile to sRGB, or None if it is sRGB already or is unusable."""
    try:
        transform = ImageCms.buildTransform(
            ImageCms.ImageCmsProfile(io.BytesIO(profile)),
            ImageCms.createProfile("sRGB"),
            mode,
            "RGB",
            flags=ImageCms.Flags.NOCACHE,  # Lets threads share the transform.
        )
    except (OSError, ImageCms.PyCMSError):
        return None
    if mode == "CMYK":
        return transform
    colours = np.stack(np.meshgrid(*[np.arange(0, 256, 51)] * 3), axis=-1).reshape(1, -1, 3)
    converted = np.asarray(transform.apply(Image.fromarray(colours.astype(np.uint8))))
    return transform if np.abs(converted - colours).max() > 4 else None
