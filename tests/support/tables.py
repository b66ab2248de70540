"""Tables in the docs that are generated from the library's own answers."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


class GeneratedTable:
    """It stands between `<!-- name -->` and `<!-- end of name -->`. `rows()` yields the header first."""

    def __init__(self, page, name, rows, text_columns):
        self._page, self._rows, self._text_columns = DOCS / page, rows, text_columns
        self._block = re.compile(rf"(?<=<!-- {name} -->\n).*(?=<!-- end of {name} -->)", re.DOTALL)

    def _text(self):
        header, *rows = self._rows()
        rule = ["---" if column < self._text_columns else "--:" for column in range(len(header))]
        return "".join(f"| {' | '.join(row)} |\n" for row in (header, rule, *rows))

    def is_current(self):
        return self._block.findall(self._page.read_text()) == [self._text()]

    def update(self):
        self._page.write_text(self._block.sub(self._text(), self._page.read_text()))
