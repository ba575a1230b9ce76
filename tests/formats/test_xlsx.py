import datetime
import zipfile

import openpyxl
import pytest

from fairtrial.core.errors import InputError
from fairtrial.formats.xlsx import shown
from tests.support.casefiles import cases_in, read, refusal, write

MOMENT = datetime.datetime(2024, 3, 1, 14, 5, 9)


def workbook(rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    return book


def saved(book, tmp_path, *replacements):
    """The workbook's file, with its first sheet's XML changed as other programs write it."""
    book.save(tmp_path / "written.xlsx")
    path = tmp_path / "a.xlsx"
    with zipfile.ZipFile(tmp_path / "written.xlsx") as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            data = old.read(name).replace(b" />", b"/>").replace(b"<v></v>", b"<v/>")
            for before, after in replacements if name.endswith("sheet1.xml") else ():
                assert before in data
                data = data.replace(before, after)
            new.writestr(name, data)
    return path


@pytest.mark.parametrize(
    ("value", "code", "text"),
    [
        (7, "General", "7"),
        (1200.0, "General", "1200"),
        (0.1 + 0.2, "General", "0.3"),
        (-1.5, "@", "-1.5"),
        (0, "General", "0"),
        (7, "000", "007"),
        (1.1, "0.00", "1.10"),
        (2.675, "0.00", "2.68"),
        (2.5, "0", "3"),
        (-0.001, "0.0", "0.0"),
        (0.5, "#.##", ".5"),
        (0.256, "0.0%", "25.6%"),
        (-1234.5, "#,##0.00", "-1,234.50"),
        (-1234.5, '"$"#,##0.00_);[Red]\\("$"#,##0.00\\)', "($1,234.50)"),
        (12, "#,##0.00\\ [$€-407]", "12.00 €"),
        (0, '0;-0;"none"', "none"),
        (12_200_000, '0.0,,"M"', "12.2M"),
        (5551234, "000-0000", "555-1234"),
        (12345, "0.00E+00", "1.23E+04"),
        (0.009999, "0.0E+00", "1.0E-02"),
        (5.25, "# ?/?", "5 1/4"),
        (True, "General", "TRUE"),
        (MOMENT, "mm-dd-yy", "2024-03-01"),
        (MOMENT, "dd/mm/yyyy", "01/03/2024"),
        (MOMENT, "[$-409]dddd, mmmm d, yyyy;@", "Friday, March 1, 2024"),
        (MOMENT, "yyyy\\-mm\\-dd\\ hh:mm:ss", "2024-03-01 14:05:09"),
        (datetime.time(0, 5), "h:mm AM/PM", "12:05 AM"),
        (datetime.time(0, 5, 9, 250_000), "mm:ss.00", "05:09.25"),
        (datetime.timedelta(hours=26, minutes=3), "[h]:mm:ss", "26:03:00"),
    ],
)
def test_a_cell_reads_as_its_format_shows_it(value, code, text):
    assert shown(value, code) == text


def test_a_format_that_cannot_be_followed_is_refused():
    with pytest.raises(InputError, match="Format it as text"):
        shown(5, '[>9]"many";0')


def test_a_table_under_a_title_reads_as_it_is_shown(tmp_path):
    book = workbook(
        [["Quiz"], [], [None, "ID", "Question", "Expected"], [None, 7, "a_x000D_\nb", 1.1]]
    )
    book.active["B4"].number_format = "000"
    book.active["D4"].number_format = "0.00"
    book.active["D9"].number_format = "0.00"
    path = saved(book, tmp_path, (b'ref="A1:D9"', b'ref="A1"'))
    assert cases_in(path) == [{"id": "007", "input": "a\nb", "reference": "1.10"}]


def test_an_error_cell_is_never_an_input_a_reference_or_an_answer(tmp_path):
    path = saved(workbook([["input", "reference"], ["a", "#N/A"]]), tmp_path)
    assert "row 2: the reference is the spreadsheet error #N/A" in str(refusal(path))


def test_an_error_cell_in_another_column_is_read_as_shown_and_pointed_out(tmp_path):
    cases, reader = read(saved(workbook([["input", "source"], ["a", "#N/A"]]), tmp_path))
    assert cases[0]["fields"] == {"source": "#N/A"}
    assert "B2 shows #N/A" in reader.notices[0]


def test_a_formula_gives_its_stored_value_or_is_reported(tmp_path):
    book = workbook([["input", "reference"], ["a", "=1+1"]])
    assert "a.xlsx:row 2: cell B2 is a formula" in str(refusal(saved(book, tmp_path)))
    assert cases_in(saved(book, tmp_path, (b"<v/>", b"<v>2</v>")))[0]["reference"] == "2"
    empty_text = saved(book, tmp_path, (b'<c r="B2">', b'<c r="B2" t="str">'))
    assert cases_in(empty_text) == [{"input": "a"}]


def test_a_cell_merged_downwards_counts_for_each_of_its_rows(tmp_path):
    book = workbook([["input", "group"], ["a", "g"], ["b"], ["c"]])
    book.active.merge_cells("B2:B3")
    assert [case.get("group") for case in cases_in(saved(book, tmp_path))] == ["g", "g", None]


def test_the_sheet_of_cases_is_found_or_chosen(tmp_path):
    book = workbook([["Read me first"], ["Some notes"]])
    for title in ("Train", "2024"):
        sheet = book.create_sheet(title)
        sheet.append(["input"])
        sheet.append([title])
    path = saved(book, tmp_path)
    cases, reader = read(path)
    assert cases == [{"input": "Train"}]
    assert 'not "Sheet", "2024"' in reader.notices[0]
    assert cases_in(path, sheet=2024) == [{"input": "2024"}]
    assert 'Did you mean "Train"' in refusal(path, sheet="trian").problem


def test_a_file_that_is_not_a_workbook_is_explained(tmp_path):
    assert "not an xlsx workbook" in refusal(write(tmp_path / "a.xlsx", "input\na\n")).problem
