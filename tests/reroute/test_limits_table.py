from tests.reroute.limits_table import PAGE, TABLE, table


def test_the_documented_limits_are_the_librarys():
    assert TABLE.findall(PAGE.read_text()) == [table()], "run `python -m tests.reroute.limits_table`"
