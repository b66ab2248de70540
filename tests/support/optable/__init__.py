"""The table of operators that drives the tests. A new operator needs one row, and no new test."""

from tests.support.optable import lu, products, segments, spectral, triangular
from tests.support.optable.row import Operator

# The rows, by the name of the module that defines them.
FAMILIES = {
    module.__name__.rpartition(".")[2]: [row for row in vars(module).values() if isinstance(row, Operator)]
    for module in (products, segments, triangular, lu, spectral)
}
OPERATORS = [op for rows in FAMILIES.values() for op in rows]
WITH_IN_PLACE = [op for op in OPERATORS if op.target]
NON_BLOCKING = [op for op in OPERATORS if not op.waits_for_device]
