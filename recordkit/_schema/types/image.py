"""The type `image`: a picture that is stored upright, as a JPEG or PNG of one shape."""

import io
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import pyarrow as pa

from recordkit._base import limits
from recordkit._base.errors import DataError, Reason
from recordkit._schema.types.base import NumberFormat, Token
from recordkit._schema.types.text import Bytes

if TYPE_CHECKING:
    from PIL.Image import Image as Picture

Fit = Literal["crop", "pad", "stretch"]
_SUFFIXES = (".jpg", ".jpeg", ".png", ".gif", ".bmp", ".webp", ".tif", ".tiff")

# Pillow knows more, but starts other programs for some of them.
_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "WEBP", "TIFF")
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}  # By the number of channels.
_JPEG_QUALITY = 95
_JPEG_START, _JPEG_END = b"\xff\xd8\xff", b"\xff\xd9"
_PNG_BIT_DEPTH = 24  # Its offset in the file.
_ORIENTATION = 0x0112  # The EXIF tag, whose values from 5 on swap width and height.

_NO_IMAGE = Reason(
    "is no JPEG, PNG, GIF, BMP, WebP or TIFF image", "Replace it, or leave it out"
)
_NAME_OF_IMAGE = Reason(
    "is the name of an image, not an image",
    'To read the files that a column names, give the field `file: "{COLUMN}"`',
)
_TOO_LARGE = Reason(
    f"has more than the limit of {limits.IMAGE_PIXELS:,} pixels", "Scale it down"
)
_NO_RANGE = Reason(
    "has 32-bit or signed pixels, so which value is white is unknown",
    "Save it with 8 or 16 bits, or as .npy for a field of numbers",
)


def is_image_name(path: str) -> bool:
    return path.lower().endswith(_SUFFIXES)


class Image(Bytes):
    """A record holds one bytes value, so the field's shape is kept here, not in its spec."""

    name = "image"
    keys = ("fit",)
    tensor = "uint8"

    def __init__(self, shape: tuple[int, ...] = (), fit: Fit = "crop") -> None:
        self.image_shape, self.fit = shape, fit

    def for_field(self, field: Any) -> Self:
        shape = field.shape
        if len(shape) != 3 or None in shape or shape[2] not in _MODES:
            raise ValueError(
                "an image needs the shape [height, width, channels], with 1, 3 or 4 "
                "channels, such as [224, 224, 3]"
            )
        return type(self)(shape, field.fit)

    def encoded(self, content: bytes) -> bytes:
        """An image file as it is stored. Raises DataError, whose finding has no subject."""
        from PIL import Image as pillow

        try:
            return self._encoded(content)
        except pillow.UnidentifiedImageError:
            is_name = is_image_name(content[-8:].decode("latin-1"))
            raise DataError(_NAME_OF_IMAGE if is_name else _NO_IMAGE) from None
        except (pillow.DecompressionBombError, pillow.DecompressionBombWarning):
            raise DataError(_TOO_LARGE) from None
        except (DataError, MemoryError):
            raise
        except Exception as error:  # Pillow raises many kinds for a damaged file.
            finding = f"is cut off or damaged ({str(error).rstrip('.')})"
            raise DataError(Reason(finding, "Replace it, or leave it out")) from None

    def _encoded(self, content: bytes) -> bytes:
        from PIL import ImageOps

        height, width, channels = self.image_shape
        picture = _opened(content)
        if picture.width * picture.height > limits.IMAGE_PIXELS:
            raise DataError(_TOO_LARGE)
        if picture.format == "PNG":
            _opened(content).verify()  # Decoding skips checksums, but TensorFlow's not.
        orientation = picture.getexif().get(_ORIENTATION, 1)
        is_fitting = (picture.size, picture.mode) == ((width, height), _MODES[channels])
        if is_fitting and orientation == 1 and _is_plain(picture, content):
            picture.load()
            return content
        is_on_its_side = orientation in (5, 6, 7, 8)
        self._draft(picture, (height, width) if is_on_its_side else (width, height))
        ImageOps.exif_transpose(picture, in_place=True)
        is_jpeg = content.startswith(_JPEG_START)
        fitted = self._fitted(_in_mode(picture, _MODES[channels]), is_jpeg=is_jpeg)
        return _saved(fitted, as_jpeg=is_jpeg and channels < 4)

    def _draft(self, picture: "Picture", size: tuple[int, int]) -> None:
        """Lets a JPEG be decoded at a fraction of its size, if that has enough pixels."""
        scales = size[0] / picture.width, size[1] / picture.height
        scale = min(scales) if self.fit == "pad" else max(scales)
        needed = math.ceil(picture.width * scale), math.ceil(picture.height * scale)
        picture.draft(None, needed)

    def _fitted(self, picture: "Picture", *, is_jpeg: bool) -> "Picture":
        from PIL import Image as pillow

        height, width, _ = self.image_shape
        if self.fit != "pad":
            return self._resized(picture, width, height, is_jpeg=is_jpeg)
        # ImageOps.pad fails on a picture so thin that a side rounds to 0.
        scale = min(width / picture.width, height / picture.height)
        across, down = (max(round(side * scale), 1) for side in picture.size)
        padded = pillow.new(picture.mode, (width, height))
        corner = (width - across) // 2, (height - down) // 2
        padded.paste(self._resized(picture, across, down, is_jpeg=is_jpeg), corner)
        return padded

    def _resized(
        self, picture: "Picture", width: int, height: int, *, is_jpeg: bool
    ) -> "Picture":
        """Bilinear, but for a JPEG that is at most twice too large, as most drafts are.

        Then the mean of 2 by 2 samples skips no pixel, and takes a third of the time.
        """
        from PIL import Image as pillow
        from PIL import ImageOps

        ratios = [picture.width / width, picture.height / height]
        resize: Callable[..., Picture] = pillow.Image.resize
        if self.fit == "crop":
            ratios, resize = [min(ratios)], ImageOps.fit
        if is_jpeg and all(1 < ratio <= 2 for ratio in ratios):
            samples = resize(
                picture, (2 * width, 2 * height), pillow.Resampling.NEAREST
            )
            return samples.reduce(2)
        return resize(picture, (width, height), pillow.Resampling.BILINEAR)

    def pixels(self, stored: np.ndarray) -> np.ndarray:
        """Stored images, as uint8 `[batch, height, width, channels]`."""
        height, width, channels = self.image_shape
        pixels = np.empty((len(stored), *self.image_shape), np.uint8)
        for index, content in enumerate(stored):
            picture = _opened(content)
            if picture.size != (width, height):
                raise DataError(
                    f"A stored image is {picture.height} by {picture.width}, not {height} "
                    f"by {width}. Convert the records with this schema, to resize them."
                )
            if picture.mode != _MODES[channels]:
                picture = picture.convert(_MODES[channels])
            pixels[index] = np.asarray(picture).reshape(self.image_shape)
        return pixels

    def constant(self, token: Token, notation: NumberFormat) -> pa.Scalar:
        from PIL import Image as pillow

        if type(token) is not int or not 0 <= token <= 255:
            raise ValueError("is no grey level, from 0 for black to 255 for white")
        height, width, channels = self.image_shape
        grey = pillow.new("L", (width, height), token).convert(_MODES[channels])
        return pa.scalar(_saved(grey, as_jpeg=False))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Image) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash(self.image_shape)


def _opened(content: bytes) -> "Picture":
    """Reads only the header."""
    from PIL import Image as pillow

    return pillow.open(io.BytesIO(content), formats=_FORMATS)


def upright_shape(content: bytes) -> tuple[int, ...] | None:
    """An image file's height, width and 1 or 3 channels. None if it is no image."""
    try:
        picture = _opened(content)
        is_on_its_side = picture.getexif().get(_ORIENTATION, 1) in (5, 6, 7, 8)
    except Exception:  # Pillow raises many kinds for a damaged file.
        return None
    is_grey = picture.mode.startswith(("1", "I")) or picture.mode in ("L", "LA")
    sides = picture.size if is_on_its_side else picture.size[::-1]
    return *sides, 1 if is_grey else 3


def thumbnail(stored: bytes, side: int) -> bytes:
    """A JPEG that is at most so many pixels high and wide. Raises OSError."""
    picture, file = _opened(stored), io.BytesIO()
    picture.thumbnail((side, side))
    _in_mode(picture, "RGB").save(file, "JPEG", quality=80)
    return file.getvalue()


def _is_plain(picture: "Picture", content: bytes) -> bool:
    """Whether TensorFlow and Pillow decode the file to the same pixels."""
    if picture.format == "JPEG":
        return content.endswith(_JPEG_END)
    if picture.format != "PNG" or getattr(picture, "is_animated", False):
        return False
    return content[_PNG_BIT_DEPTH] == 8 and "transparency" not in picture.info


def _in_mode(picture: "Picture", mode: str) -> "Picture":
    """Pillow's own `convert` would clip 16 bits, and show what lies under transparency."""
    from PIL import Image as pillow

    if picture.mode in ("I", "F"):
        raise DataError(_NO_RANGE)
    if picture.mode.startswith("I;16"):
        picture = pillow.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
    if picture.has_transparency_data and mode != "RGBA":
        white = pillow.new("RGBA", picture.size, "white")
        picture = pillow.alpha_composite(white, picture.convert("RGBA"))
    return picture if picture.mode == mode else picture.convert(mode)


def _saved(picture: "Picture", *, as_jpeg: bool) -> bytes:
    """Without the original's metadata."""
    file, picture.info = io.BytesIO(), {}
    if as_jpeg:
        picture.save(file, "JPEG", quality=_JPEG_QUALITY, subsampling="4:4:4")
    else:
        picture.save(file, "PNG", compress_level=1)
    return file.getvalue()
