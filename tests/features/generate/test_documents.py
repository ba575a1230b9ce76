"""Reading documents, cutting them into passages, and comparing wording."""

import sys
from pathlib import Path

import pytest

from fairtrial import InputError
from fairtrial.features.generate.documents import read_documents
from fairtrial.features.generate.passages import Index, passages_of
from fairtrial.features.generate.wording import Questions, copied_phrase, find_quotation
from tests.support import cli

pytestmark = pytest.mark.usefixtures("project")


def read(*paths, encoding=None):
    notices = []
    return read_documents(list(map(Path, paths)), encoding, notices.append), notices


def content_of(name, data, **options):
    Path(name).write_bytes(data.encode() if isinstance(data, str) else data)
    return read(name, **options)[0][0].content


def titles(content):
    assert all(each.title in content.text[each.offset :][:30] for each in content.headings)
    return [(each.level, each.title) for each in content.headings]


def test_markdown_loses_its_front_matter_and_comments_and_code_has_no_headings():
    body = "Fares\n=====\n\n```sh\n# install\n```\n\n## Day\n\nSix euros.\n"
    source = f'---\ntitle: "Prices"\n---\n<!-- TODO: raise them -->\n{body}'

    content = content_of("a.md", source.replace("\n", "\r\n").encode("utf-16"))

    assert (content.title, content.text) == ("Prices", body)
    assert titles(content) == [(1, "Fares"), (2, "Day")]


def test_text_between_two_rules_is_not_front_matter():
    assert "Welcome" in content_of("a.md", "---\nWelcome to the shop.\n---\nMore.").text


def test_html_gives_what_a_reader_sees_without_the_menus():
    page = """<title>Help</title><style>p {}</style><nav><ul><li>Home<li>Shop</ul></nav><p>Cookies
    <main><h1>Caf&eacute; <em>fares</em></h1><p>A <a href=x>day</a>\n pass.<br>Cheap.
    <p hidden>Old</p>
    <table><tr><th>Plan<th>Price<tr><td><p>Day</p><td>6</table><pre>a\n  b</pre>
    <script>if (a < b) alert("<p>")</script></main><footer>Imprint</footer>"""

    content = content_of("a.html", page)

    assert content.text == "Café fares\n\nA day pass. Cheap.\n\nPlan | Price\n\nDay | 6\n\na\n  b"
    assert (content.title, titles(content)) == ("Help", [(1, "Café fares")])


def test_an_encoding_can_be_named():
    text = "Билет на день стоит шесть евро."
    for saved_as in ("cp1251", "utf-8", "utf-16"):
        assert content_of("a.txt", text.encode(saved_as), encoding="cp1251").text == text


def test_word_gives_headings_tables_and_tracked_insertions():
    docx = pytest.importorskip("docx")
    document = docx.Document()
    document.add_heading("Fares", 2)
    changes = (
        f'<w:p {docx.oxml.ns.nsdecls("w")}><w:r><w:t xml:space="preserve">It costs </w:t></w:r>'
        "<w:del><w:r><w:delText>five</w:delText></w:r></w:del><w:ins><w:r><w:t>six</w:t></w:r>"
        "</w:ins></w:p>"
    )
    document.element.body.insert(1, docx.oxml.parse_xml(changes))
    cells = document.add_table(1, 2).rows[0].cells
    cells[0].text, cells[1].text = "Day", "6"
    document.save("a.docx")

    content = read("a.docx")[0][0].content

    assert content.text == "Fares\n\nIt costs six\n\nDay | 6"
    assert titles(content) == [(2, "Fares")]


def write_pdf(name, text, password=None):
    pypdf = pytest.importorskip("pypdf")
    key, entries = pypdf.generic.NameObject, pypdf.generic.DictionaryObject
    writer = pypdf.PdfWriter()
    page = writer.add_blank_page(300, 100)
    font = entries({key("/Subtype"): key("/Type1"), key("/BaseFont"): key("/Helvetica")})
    page[key("/Resources")] = entries({key("/Font"): entries({key("/F"): font})})
    drawing = pypdf.generic.ContentStream(None, writer)
    drawing.set_data(f"BT /F 12 Tf 10 50 Td ({text}) Tj ET".encode())
    page.replace_contents(drawing)
    if password:
        writer.encrypt(password)
    writer.write(name)


def test_a_pdf_gives_its_text_and_one_that_cannot_says_why():
    write_pdf("a.pdf", "A day pass costs 6 euros.")
    write_pdf("scan.pdf", "")
    write_pdf("locked.pdf", "Hidden", "sesame")
    Path("cut.pdf").write_bytes(Path("a.pdf").read_bytes()[:100])

    documents, notices = read(".")

    assert [each.content.text for each in documents] == ["A day pass costs 6 euros."]
    assert ["cannot be read as .pdf" in each for each in notices] == [True, True, False]
    assert "run OCR" in notices[2]
    with pytest.raises(InputError, match="run OCR"):
        read("scan.pdf")


def test_without_the_extra_it_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "pypdf", None)
    cli.write(Path(), {"docs/a.pdf": "%PDF-1.4"})

    with pytest.raises(InputError, match=r'needs the "documents" extra'):
        read("docs")


def test_a_folder_leaves_out_what_is_no_document_and_links_that_leave_it():
    left_out = ["docs/.git/a.md", "docs/node_modules/a.md", "docs/LICENSE.md", "docs/~$a.docx"]
    names = ["docs/A.MD", "docs/sub/b.txt", "docs/old.doc", "docs/a.png", "private.md", *left_out]
    cli.write(Path(), dict.fromkeys(names, "Some words."))
    Path("docs/link.md").symlink_to("../private.md")
    Path("docs/twin.md").symlink_to("A.MD")
    Path("docs/loop.md").symlink_to("loop.md")

    documents, notices = read("docs", "docs/sub")

    assert [each.name for each in documents] == ["A.MD", "sub/b.txt"]
    assert len(notices) == 2
    assert "link.md: it links outside" in notices[0] and "old.doc" in notices[1]


@pytest.mark.parametrize("sentence", ["Fare {} is cheap. ", "運賃{}は安いです。", "x{}"])
def test_passages_cover_a_text_with_no_paragraphs_and_are_bounded(sentence):
    text = "".join(map(sentence.format, range(12_000)))
    Path("a.txt").write_text(text, encoding="utf-8")

    passages = passages_of(read("a.txt")[0])

    in_order = sorted(passages, key=lambda each: each.number)
    assert "".join(each.text for each in in_order).replace(" ", "") == text.replace(" ", "")
    assert max(len(each.text) for each in passages) <= 2000
    assert sentence == "x{}" or {each.text[-1] for each in passages} == {sentence.strip()[-1]}
    quarters = {4 * (each.number - 1) // len(passages) for each in passages[:8]}
    assert quarters == {0, 1, 2, 3}


def test_control_characters_never_reach_a_passage():
    Path("a.txt").write_text("A day pass costs\x1bsix euros.\x0cIt ends at midnight.")
    (passage,) = passages_of(read("a.txt")[0])
    assert passage.text == "A day pass costs six euros. It ends at midnight."


def test_a_passage_knows_its_headings_and_a_search_finds_it_in_any_script():
    more = " It is the same on every day of the week." * 4
    text = f"# Help\n\n## Fares\n\nSix euros.{more}\n\n## 返金\n\n返金は申請できます。{more}"
    Path("a.md").write_text(text, encoding="utf-8")
    index = Index(passages_of(read("a.md")[0]))

    assert [each.section for each in index.nearest("いつまで申請できる？", 1)] == ["Help > 返金"]


@pytest.mark.parametrize(
    ("quoted", "found"),
    [
        ("you're free to ask our team", "You’re **free** to ask [our team](https://x.test/a)"),
        ("ask our team for a refund", "ask [our team](https://x.test/a) for a re-\nfund."),
        ("15.50 or 20% of the final fare", "$15.50 or 20% of the ﬁnal fare."),
        ("申請は30日以内", "申請は３０日以内。"),
        ("ask our team for a discount", None),
        ("You're free ... for a refund", None),
        ("free", None),
        ("", None),
    ],
)
def test_a_quotation_is_given_as_the_source_has_it(quoted, found):
    passage = (
        "You’re **free** to ask [our team](https://x.test/a) for a re-\nfund. "
        "It costs $15.50 or 20% of the ﬁnal fare. 申請は３０日以内。"
    )
    assert find_quotation(quoted, passage) == found


def test_a_long_shared_phrase_is_copied_and_a_shared_term_is_not():
    passage = "A monthly plan can be cancelled with seven days of notice."
    passage += " 月額プランは七日前までに連絡すれば解約できます。"
    assert copied_phrase("Which plan can be cancelled with seven days?", passage)
    assert copied_phrase("月額プランは七日前までに連絡すれば解約できますか", passage)
    assert not copied_phrase("How do I get out of my monthly plan?", passage)
    assert not copied_phrase("月額プランをやめたいのですが、いつ言えばいいですか", passage)


def test_a_question_repeats_another_unless_its_words_or_numbers_differ():
    questions = Questions()
    asked = {
        "How much does the day pass cost in zone 1?": True,
        "how much does the DAY PASS cost in zone 1": False,
        "So how much does the day pass cost in zone 1?": False,
        "How much does the day pass cost in zone 2?": True,
        "When does the day pass end in zone 1?": True,
    }
    assert {question: questions.add(question) for question in asked} == asked
