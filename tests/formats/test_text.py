import codecs
import gzip
import tracemalloc

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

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


@given(st.text(st.characters(codec="utf-8", exclude_characters="\r\0\ufeff")))
@example("é")
@example("Ã©")
@example("GIF89a é")
@example("%PDF-1.7 is a version")
@example("+ZeVnLIqe- ~{<:Ky~} \x1b$B$3\x1b(B")
@example('<meta charset="windows-1252">\n<meta charset="shift_jis"> é')
@example("\x1b[31mred\x1b[0m\x1a")
@example("padded" + "\0" * 40 + "é\n")
def test_valid_utf8_is_read_as_it_is(tmp_path_factory, text):
    notices = []
    path = write(tmp_path_factory.getbasetemp() / "any.txt", text)
    assert read_text(path, notice=notices.append) == text
    assert notices == []


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16-le"])
@pytest.mark.parametrize("offset", [2**16 - 1, 2**17 - 2, 3_000_000])
def test_the_first_letter_beyond_ascii_may_come_anywhere(tmp_path, encoding, offset):
    text = ("plain words\n" * 250_000)[:offset] + "€ café\n"
    assert read_text(write(tmp_path / "a.txt", text.encode(encoding))) == text


@pytest.mark.parametrize(
    "word", ["½", "café", "naïve", "£3", "à", "Ñandú", "Ação", "it\u2019s", "°"]
)
@pytest.mark.parametrize("line", ["{}\n", "q1,{},yes\n"])
def test_one_word_is_enough_in_a_western_file_from_excel(tmp_path, word, line):
    text = "input\n" + line.format(word)
    assert read_text(write(tmp_path / "a.csv", text.encode("cp1252"))) == text


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp932", "id,input\n1,フランスの首都はどこですか\n"),
        ("gbk", "id,input\n1,法国的首都是哪里\n"),
        ("cp949", "id,input\n1,프랑스의 수도는 어디입니까\n"),
        ("big5", "id,input\n1,法國的首都是哪裡\n"),
    ],
)
def test_an_east_asian_file_from_excel_is_read_with_a_notice(tmp_path, encoding, text):
    notices = []
    path = write(tmp_path / "a.csv", text.encode(encoding))
    assert read_text(path, notice=notices.append) == text
    assert "`encoding:`" in notices[0]


def test_a_windows_row_added_to_a_utf8_file_is_an_error_at_its_line(tmp_path):
    path = write(tmp_path / "a.csv", "input\ncafé\n".encode() + "thé vert\n".encode("cp1252"))
    with pytest.raises(InputError, match=r"a.csv:3: .*not utf-8.*`encoding:`"):
        read_text(path)


def test_opening_a_large_file_does_not_hold_it_in_memory(tmp_path):
    read_text(write(tmp_path / "small.txt", "é"))  # chardet loads its tables once.
    path = write(tmp_path / "a.txt", "plain words\n" * 2_000_000 + "é\n")
    tracemalloc.start()
    try:
        with open_text(path):
            peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < path.stat().st_size / 10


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
        (b"PK\x03\x04\x14\0\0\0\x08\0\xe9\x9c", {}, "not a text file"),
        (b"%PDF-1.7\n%\xe2\xe3\n1 0 obj\nstream\nx\x9c\0", {}, "not a text file"),
        ("café".encode("cp1252"), {"encoding": "utf-8"}, r"a.txt:1: .*set `encoding:`"),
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
