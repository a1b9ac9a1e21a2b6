"""The tests that the docs cite exist."""

import re

from harness.sprat import ROOT


def test_tests_cited_for_keying_faults_exist():
    sources = [*ROOT.glob("tests/test_*.py"), *ROOT.glob("crates/**/*.rs")]
    text = "".join(path.read_text() for path in sources)
    existing = set(re.findall(r"(?:^def|#\[test]\s+fn) (\w+)", text, re.MULTILINE))
    section = (
        (ROOT / "docs/development/testing.md")
        .read_text()
        .split("## Faults in keying")[1]
        .split("##")[0]
    )
    cited_names = re.findall(r"`(\w+)`(?=(?:, `\w+`)* \|$)", section, re.MULTILINE)
    assert len(cited_names) > 20
    assert [name for name in cited_names if name not in existing] == []
