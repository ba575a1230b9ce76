import codecs
import gzip

import pytest

from fairtrial.core.errors import InputError
from fairtrial.formats.text import open_text, read_text
from tests.support.casefiles import write

TEXT = "a naïve café\ncosts €5\n"


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
def test_every_way_of_saving_gives_the_same_text(tmp_path, encoding, ending, pack):
    path = write(tmp_path / "a.txt", pack(TEXT.replace("\n", ending).encode(encoding)))
    notices = []
    assert read_text(path, notice=notices.append) == TEXT
    assert len(notices) == (encoding == "cp1252")


def test_a_windows_letter_far_into_the_file_is_found(tmp_path):
    text = "plain\n" * 50_000 + "é"
    assert read_text(write(tmp_path / "a.txt", text.encode("cp1252"))) == text


def test_a_named_encoding_is_used_but_a_byte_order_mark_wins(tmp_path):
    assert read_text(write(tmp_path / "a", "日本".encode("sjis")), encoding="sjis") == "日本"
    assert read_text(write(tmp_path / "b", codecs.BOM_UTF8 + "é".encode()), encoding="sjis") == "é"


def test_damaged_utf8_is_not_taken_for_windows_text(tmp_path):
    path = write(tmp_path / "a.txt", "café\nthé".encode()[:-1])
    with pytest.raises(InputError, match=r"a.txt:2: .*not utf-8"):
        read_text(path)
    with open_text(path, lenient=True) as file:
        assert file.read() == "café\nth\ufffd"


@pytest.mark.parametrize(
    ("contents", "options", "message"),
    [
        (gzip.compress(b"hello" * 99)[:-9], {}, "cut short"),
        (b"PK\x03\x04rest", {}, "not a text file"),
        (b"text", {"encoding": "utf-9"}, "unknown encoding"),
        (b"text", {"encoding": "hex"}, "unknown encoding"),
    ],
)
def test_unreadable_bytes_are_explained(tmp_path, contents, options, message):
    with pytest.raises(InputError, match=message):
        read_text(write(tmp_path / "a.txt", contents), **options)


def test_a_missing_file_suggests_its_neighbour(tmp_path):
    write(tmp_path / "questions.csv", "")
    with pytest.raises(InputError, match=r'Did you mean "questions\.csv"'):
        read_text(tmp_path / "qestions.csv")
