"""The benchmark suites. docs/performance.md lists their commands and describes the harness."""
