"""Bring chat messages, as each vendor writes them, to the one shape that a case has."""

import base64
import binascii
from pathlib import Path
from typing import Any

from fairtrial.core.errors import InputError
from fairtrial.core.jsontext import content_hash
from fairtrial.formats.cells import as_written
from fairtrial.formats.text import MAX_IMAGE_BYTES, refuse_lfs_pointer, unreadable_file

_SIGNATURES = {b"\x89PNG": "image/png", b"\xff\xd8\xff": "image/jpeg", b"GIF8": "image/gif"}


def image_type(data: bytes) -> str | None:
    """Detect an image's media type from the bytes. SVG can hold scripts, and is not accepted."""
    if data[:4] == b"RIFF" and data[8:12] == b"WEBP":
        return "image/webp"
    return next((kind for start, kind in _SIGNATURES.items() if data.startswith(start)), None)


def normalise_messages(
    messages: list[dict[str, Any]], folder: Path, blobs: dict[str, bytes]
) -> list[dict[str, Any]]:
    """Return messages in the shape of `Case.input`, and add any images to `blobs`."""
    return [
        message | {"content": _content(message["content"], folder, blobs)}
        if "content" in message
        else message
        for message in messages
    ]


def _content(content: Any, folder: Path, blobs: dict[str, bytes]) -> Any:
    if isinstance(content, dict):
        content = [content]
    if isinstance(content, list | tuple):
        return [_part(part, folder, blobs) for part in content]
    return as_written(content)


def _part(part: Any, folder: Path, blobs: dict[str, bytes]) -> dict[str, Any]:
    match part:
        case str():
            return {"type": "text", "text": str(part)}
        case {"type": "text" | "input_text" | "output_text", "text": str() | int() | float()}:
            return {"type": "text", "text": as_written(part["text"])}
        case {"type": "image", "blob": str(blob), "media_type": str()} if blob in blobs:
            return dict(part)
        case {"type": "image", "source": {"type": "base64", "data": str(data)}}:
            return _stored(_decoded(data), blobs)
        case (
            {"type": "image_url" | "input_image", "image_url": str(where) | {"url": str(where)}}
            | {"type": "image", "source": {"url": str(where)}}
            | {"type": "image", "url": str(where)}
            | {"type": "image", "path": str(where)}
        ):
            return _image(where, folder, blobs)
    kind = f'of type "{part["type"]}" ' if isinstance(part, dict) and "type" in part else ""
    raise InputError(
        f"a message has a part {kind}that cannot be read. Write "
        '{"type": "text", "text": ...}, or {"type": "image"} with a "path" or a "url".'
    )


def _image(where: str, folder: Path, blobs: dict[str, bytes]) -> dict[str, Any]:
    start = where[:8].lower()
    if start.startswith(("http://", "https://")):
        return {"type": "image", "url": where}
    if start.startswith("data:"):
        return _stored(_decoded(where.partition(",")[2]), blobs)
    path = folder / where.removeprefix("file://").replace("\\", "/")
    try:
        with path.open("rb") as file:
            data = file.read(MAX_IMAGE_BYTES + 1)
    except OSError as error:
        raise InputError(f"image {where[:200]}: {unreadable_file(path, error).problem}") from None
    refuse_lfs_pointer(data, path)
    return _stored(data, blobs, f"the image {where}")


def _decoded(text: str) -> bytes:
    try:
        return base64.b64decode("".join(text.split()), validate=True)
    except (binascii.Error, ValueError):
        raise InputError("an image is not valid base64. Encode it again.") from None


def _stored(data: bytes, blobs: dict[str, bytes], what: str = "an image") -> dict[str, Any]:
    if len(data) > MAX_IMAGE_BYTES:
        raise InputError(f"{what} is over the limit of {MAX_IMAGE_BYTES:,} bytes. Shrink it.")
    # The bytes decide the type: providers reject a JPEG that is called a PNG.
    media_type = image_type(data)
    if media_type is None:
        raise InputError(f"{what} is not a PNG, JPEG, GIF or WebP file. Convert it to one.")
    blob = content_hash(data)
    blobs[blob] = data
    return {"type": "image", "media_type": media_type, "blob": blob}
