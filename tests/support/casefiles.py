"""Write a small case file and read it back."""

from pathlib import Path

import pytest

from fairtrial.core.errors import InputError
from fairtrial.formats.cases import CaseFile, CaseReader


def write(path, contents):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
    return path


def read(source, *, has_target=True, folder=Path(), **options):
    """Each case as a dict of what is not a default, and the reader that gave them."""
    if isinstance(source, Path):
        source = CaseFile(path=source, **options)
        options = {}
    reader = CaseReader(source, folder, has_target=has_target, **options)
    return [case.model_dump(exclude_defaults=True) for case in reader], reader


def cases_in(source, **options):
    return read(source, **options)[0]


def refusal(source, **options):
    with pytest.raises(InputError) as caught:
        read(source, **options)
    return caught.value
