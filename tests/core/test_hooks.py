import re

from fairtrial.core import hooks


def test_every_entry_of_every_table_names_something_that_exists():
    tables = [value for name, value in vars(hooks).items() if name.isupper()]
    names = re.findall(r"'([\w.]+:\w+)'", repr(tables))

    assert len(names) > len(hooks.COMMANDS)
    assert all(hooks.load(name) is not None for name in names)
