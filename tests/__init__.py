"""A package, so that tests/packaging does not hide PyPI's `packaging`."""
