"""What the suites share: the case type, the clocks, the processes, the result format and the report."""
