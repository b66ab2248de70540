"""Times glass beside PyTorch and the memory floor. See ``python -m benchmarks --help``.

From Python::

    from benchmarks.case import Case
    from benchmarks.measure import measure

    result = measure(Case.parse("trsv f32 1000000 7x7 upper backward"), "cuda", peers=["eager"])
    print(result.times_us, result.over_floor)
"""
