"""Find a user's documents, and read each as text with its headings."""

import logging
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from html.parser import HTMLParser
from pathlib import Path
from typing import Any, NamedTuple

from fairtrial.core.errors import InputError, describe, missing_extra
from fairtrial.core.jsontext import encodable
from fairtrial.formats.text import Notice, format_suffix, open_bytes, read_text, unreadable_file

_NOT_DOCUMENTS = re.compile(
    r"(licen[cs]e|copying|robots|cmakelists|requirements[\w-]*)\.txt|licen[cs]e\.md", re.IGNORECASE
)
_NOT_FOLDERS = ("node_modules", "site-packages", "__pycache__", "__MACOSX")
# Files that a user would expect to be read. Images and the like are passed over in silence.
_OTHER_DOCUMENTS = (".doc", ".odt", ".rtf", ".pptx", ".epub", ".ipynb", ".xlsx", ".csv", ".json")
_FRONT_MATTER = re.compile(
    r"\s*(---|\+\+\+)[ \t]*\n((?:[\w-]+[ \t]*[:=].*?\n)?)\1[ \t]*(\n|$)", re.DOTALL
)
_TITLE = re.compile(r"""^title[ \t]*[:=][ \t]*["']?(.*?)["']?[ \t]*$""", re.MULTILINE)


class Heading(NamedTuple):
    offset: int
    level: int
    title: str


class Content(NamedTuple):
    text: str
    headings: Sequence[Heading] = ()
    title: str = ""


class Document(NamedTuple):
    name: str
    """The path from the folder that holds all the documents, with forward slashes."""
    path: Path
    content: Content


def read_documents(given: Sequence[Path], encoding: str | None, notice: Notice) -> list[Document]:
    """Return the documents in these files and folders, sorted by name.

    A named file that cannot be read raises `InputError`. One in a folder is left out with a notice.
    """
    try:
        "".encode(encoding or "utf-8")
    except LookupError:
        raise InputError(f'unknown encoding "{encoding}". Use a name such as cp1251.') from None
    places = [Path(os.path.abspath(path)) for path in given]  # noqa: PTH100 (links keep their names)
    root = Path(os.path.commonpath([each if each.is_dir() else each.parent for each in places]))
    documents: dict[Path, Document] = {}
    problems: list[InputError] = []
    for path, place in zip(given, places, strict=True):
        for file in _files_in(path, notice) if path.is_dir() else [path]:
            if file.resolve() in documents:
                continue
            try:
                content = _read(file, encoding, notice)
            except InputError as error:
                if file is path:
                    raise
                problems.append(error)
                continue
            whole = place / file.relative_to(path)
            name = encodable(whole.relative_to(root).as_posix())
            documents[file.resolve()] = Document(name, whole, content)
    if not documents:
        problem = f"there are no documents here. Name a folder that has some: {_FORMATS}."
        raise problems[0] if problems else InputError(problem, str(given[0]))
    for problem_with_file in problems:
        notice(f"Left out {problem_with_file}")
    return sorted(documents.values(), key=lambda document: document.name)


def _files_in(folder: Path, notice: Notice) -> Iterator[Path]:
    def report(error: OSError) -> None:
        notice(f"Left out {unreadable_file(Path(error.filename), error)}")

    inside, others = folder.resolve(), []
    for parent, folders, names in os.walk(folder, onerror=report):
        folders[:] = sorted(n for n in folders if n[0] != "." and n not in _NOT_FOLDERS)
        for name in sorted([*names, *folders]):
            path = Path(parent, name)
            if name.startswith((".", "~$")) or _NOT_DOCUMENTS.fullmatch(name):
                continue
            if (suffix := format_suffix(path)) in _OTHER_DOCUMENTS:
                others.append(name)
            elif suffix in _READERS or path.is_dir():
                # The text is sent to a provider, so a link must not bring in another's file.
                if path.is_symlink() and not Path(os.path.realpath(path)).is_relative_to(inside):
                    notice(f"Left out {path}: it links outside the folder. Name it to read it.")
                elif path.is_file():
                    yield path
    if others:
        more = f" and {len(others) - 3:,} more" if len(others) > 3 else ""
        notice(f"Left out {', '.join(others[:3])}{more}: only {_FORMATS} are read.")


def _read(path: Path, encoding: str | None, notice: Notice) -> Content:
    if not path.exists():
        raise unreadable_file(path, FileNotFoundError())
    suffix = format_suffix(path)
    if suffix not in _READERS:
        raise InputError(f"this kind of file is not read. Save it as one of {_FORMATS}.", str(path))
    if suffix in (".pdf", ".docx"):
        content = _read_binary(path, suffix)
    else:
        try:
            text = _text_of(path, encoding, notice)
        except InputError as error:
            raise InputError(_with_flag(error.problem), error.place) from None
        content = _READERS[suffix](text)
    if not any(map(str.isalpha, content.text)):
        fix = "If it is a scan, run OCR on it." if suffix == ".pdf" else "Check the file."
        raise InputError(f"it has no text. {fix}", str(path))
    return content


def _text_of(path: Path, encoding: str | None, notice: Notice) -> str:
    if encoding:  # A folder's files may differ, and the flag is for those that are not UTF-8.
        with suppress(InputError):
            return read_text(path, encoding="utf-8")
    return read_text(path, encoding=encoding, notice=lambda told: notice(_with_flag(told)))


def _with_flag(message: str) -> str:
    return message.replace("set `encoding:`", "give --encoding")


def _read_binary(path: Path, suffix: str) -> Content:
    with open_bytes(path) as file:
        try:
            return _READERS[suffix](file)
        except ModuleNotFoundError:
            raise missing_extra(f"reading {suffix}", "documents").at(str(path)) from None
        except Exception as error:  # A damaged file can raise nearly anything in either library.
            raise InputError(
                f"it cannot be read as {suffix} ({describe(error)}). "
                "Save it again, without a password.",
                str(path),
            ) from None


def _markdown(source: str) -> Content:
    """Return the source as it is written, without its front matter and comments."""
    from markdown_it import MarkdownIt

    title = ""
    if front := _FRONT_MATTER.match(source):
        title = found[1] if (found := _TITLE.search(front[2])) else ""
        source = source[front.end() :]
    lines = source.split("\n")
    tokens = MarkdownIt("commonmark").disable("inline").parse(source)
    titled, hidden = {}, set[int]()
    for index, token in enumerate(tokens):
        if token.map and token.type == "heading_open":
            titled[token.map[0]] = (int(token.tag[1]), tokens[index + 1].content)
        elif token.map and token.type == "html_block" and _is_unseen(token.content.strip()):
            hidden.update(range(*token.map))
    kept, headings, offset = [], [], 0
    for number, line in enumerate(lines):
        if number in titled:
            headings.append(Heading(offset, *titled[number]))
        if number not in hidden:
            kept.append(line)
            offset += len(line) + 1
    return Content("\n".join(kept), headings, title)


def _is_unseen(html: str) -> bool:
    return html.startswith(("<!--", "<script", "<style")) and html.endswith(">")


def _joined(blocks: Iterable[tuple[int, str]], title: str = "") -> Content:
    """Join blocks of text, each with its level as a heading, or 0."""
    texts, headings, offset = [], [], 0
    for level, text in blocks:
        if text := text.strip():
            if level:
                headings.append(Heading(offset, level, text))
            texts.append(text)
            offset += len(text) + 2
    return Content("\n\n".join(texts), headings, title)


class _Page(HTMLParser):
    """Collects the blocks of text that a reader of the page sees, without its menus."""

    _UNSEEN = frozenset(
        ("script", "style", "nav", "footer", "template", "svg", "noscript", "select", "title")
    )
    _MENUS = ("navigation", "banner", "contentinfo", "search")
    _VOID = frozenset(("br", "hr", "img", "input", "link", "meta", "source", "wbr", "area", "col"))
    _BLOCK = re.compile(
        "p|div|li|[uod]l|d[td]|tr|table|pre|h[1-6r]|section|article|main|header|aside|blockquote"
        "|figure|figcaption|caption|details|summary|address|form|body"
    )

    def __init__(self) -> None:
        super().__init__()
        self.blocks: list[tuple[int, str]] = []
        self.in_main: list[tuple[int, str]] = []
        self.title = ""
        self._text: list[str] = []
        self._open: list[str] = []
        self._unseen_from: int | None = None
        self._level = self._mains = self._pres = self._rows = 0

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self._end_block_at(tag)
        if tag in self._VOID:
            self.handle_data(" " if tag == "br" else "")
            return
        given = dict(attrs)
        is_unseen = tag in self._UNSEEN or "hidden" in given or given.get("role") in self._MENUS
        if is_unseen and self._unseen_from is None:
            self._unseen_from = len(self._open)
        if tag in ("td", "th") and "".join(self._text).strip():
            self.handle_data(" | ")
        self._open.append(tag)
        self._count(tag, 1)

    def handle_endtag(self, tag: str) -> None:
        while tag in self._open[-200:]:
            closed = self._open.pop()
            self._end_block_at(closed)
            self._count(closed, -1)
            if self._unseen_from == len(self._open):
                self._unseen_from = None
            if closed == tag:
                return

    def handle_data(self, data: str) -> None:
        if self._unseen_from is None:
            self._text.append(data)
        elif self._open[-1] == "title":
            self.title = self.title or " ".join(data.split())

    def close(self) -> None:
        super().close()
        self._end_block_at("tr")

    def _count(self, tag: str, step: int) -> None:
        self._mains += step * (tag == "main")
        self._pres += step * (tag == "pre")
        self._rows += step * (tag == "tr")
        if re.fullmatch("h[1-6]", tag):
            self._level = int(tag[1]) if step > 0 else 0

    def _end_block_at(self, tag: str) -> None:
        if not self._BLOCK.fullmatch(tag):
            return
        if self._rows and tag in ("p", "div"):  # A row's cells stay on one line.
            self.handle_data(" ")
            return
        text = "".join(self._text)
        block = (self._level, text if self._pres else " ".join(text.split()))
        self._text.clear()
        if block[1]:
            self.blocks.append(block)
            if self._mains:
                self.in_main.append(block)


def _html(source: str) -> Content:
    page = _Page()
    page.feed(source)
    page.close()
    return _joined(page.in_main or page.blocks, page.title)


def _pdf(file: Any) -> Content:
    import pypdf

    # It logs each flaw that it reads past, which Python would print for want of a handler.
    if not (logger := logging.getLogger("pypdf")).handlers:
        logger.addHandler(logging.NullHandler())
    pages = [page.extract_text() for page in pypdf.PdfReader(file).pages]
    return Content(encodable("\n".join(pages)))


def _word(file: Any) -> Content:
    import docx
    from docx.oxml.ns import qn

    document = docx.Document(file)
    styles = {style.style_id: style.name or "" for style in document.styles}
    marks = {qn("w:tab"): " ", qn("w:br"): "\n", qn("w:noBreakHyphen"): "-"}

    # The library's own `text` leaves out tracked insertions and content controls.
    def text_in(element: Any) -> str:
        if element.tag == qn("w:t"):
            return element.text or ""
        if element.tag == qn("w:moveFrom") or str(element.tag).endswith("}Fallback"):
            return ""
        end = " " if element.tag == qn("w:p") else marks.get(element.tag, "")
        return "".join(map(text_in, element)) + end

    def blocks_in(parent: Any) -> Iterator[tuple[int, str]]:
        for element in parent:
            if element.tag == qn("w:p"):
                level = re.fullmatch(r"Heading (\d)|Title", styles.get(element.style, ""))
                yield int(level[1] or 1) if level else 0, text_in(element)
            elif element.tag == qn("w:tr"):
                yield 0, " | ".join(filter(None, (text_in(cell).strip() for cell in element)))
            else:
                yield from blocks_in(element)

    return _joined(blocks_in(document.element.body))


_READERS: dict[str, Callable[[Any], Content]] = {
    **dict.fromkeys((".md", ".markdown", ".mdx", ".qmd"), _markdown),
    **dict.fromkeys((".txt", ".text", ".rst", ".adoc"), Content),
    **dict.fromkeys((".html", ".htm", ".xhtml"), _html),
    ".pdf": _pdf,
    ".docx": _word,
}
_FORMATS = ".md, .txt, .html, .pdf and .docx"
