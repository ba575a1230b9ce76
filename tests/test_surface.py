from tests.support.surface import COMMAND, PAGE, current_page, promises_in


def test_nothing_that_was_public_is_gone():
    assert promises_in(PAGE.read_text(encoding="utf-8")) - promises_in(current_page()) == set()


def test_everything_public_is_listed():
    assert PAGE.read_text(encoding="utf-8") == current_page(), f"Run `{COMMAND}`."
