from tests.reroute.limits_table import TABLE


def test_the_documented_limits_are_the_librarys():
    assert TABLE.is_current(), "run `python -m tests.reroute.limits_table`"
