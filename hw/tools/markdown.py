"""Generated Markdown tables inside a documentation page."""

import re
from collections.abc import Iterable, Mapping, Sequence


def format_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)


def replace_tables(page: str, tables: Mapping[str, str]) -> str:
    """Replaces each table between the lines `<!-- NAME -->` and `<!-- end -->`."""
    for name, text in tables.items():
        match = re.search(f"<!-- {name} -->\n(.*?)<!-- end -->", page, re.DOTALL)
        if not match:
            raise SystemExit(f"the page has no <!-- {name} --> marker")
        page = page[: match.start(1)] + text + page[match.end(1) :]
    return page
