"""The command that rewrites the published figures. See ``python -m benchmarks.report --help``."""

from benchmarks.harness.report import main

if __name__ == "__main__":
    main()
