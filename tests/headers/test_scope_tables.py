"""The step from the scope benchmark's JSON to the tables in the docs."""

import pytest

from benchmarks.scopes.__main__ import PAGE, TABLES, render


def make_run(correct=True):
    times = [("thread", 3, 10), ("warp", 3, 25), ("warp", 64, 12)]
    common = {"access": "staged", "correct": correct, "floor_microseconds": 10}
    results = [
        {"routine": routine, "scope": scope, "n": n, "microseconds": time, **common}
        for routine in ("gemv", "trsv")
        for scope, n, time in times
    ]
    return {"device": "A card", "cuda": "13.0", "terabytes_per_second": 1, "results": results}


def test_tables_mark_the_best_scope_and_leave_gaps():
    tables = render(make_run())
    assert "| `trsv` | access | n = 3 | 64 |" in tables
    assert "| thread | staged | **1.00** |  |" in tables
    assert "| warp | staged | 2.50 | **1.20** |" in tables


def test_wrong_results_are_not_tabulated():
    with pytest.raises(SystemExit, match="Wrong results"):
        render(make_run(correct=False))


def test_page_has_a_place_for_the_tables():
    assert TABLES.search(PAGE.read_text())
