"""The Python examples of docs/getting-started.md, as they stand there but for the gateway's port."""

import re
from pathlib import Path

import pytest

PAGE = (Path(__file__).parents[3] / "docs/getting-started.md").read_text()
EXAMPLES = re.findall(r"^#+ ([^\n]+)\n(?:(?!^#).)*?```python\n(.*?)```", PAGE, re.MULTILINE | re.DOTALL)


def test_no_example_is_left_out():
    assert len(EXAMPLES) == PAGE.count("```python") > 0


@pytest.mark.parametrize("code", [pytest.param(code, id=heading) for heading, code in EXAMPLES])
def test_the_example_prints_an_answer_for_each_client(code, url, model, monkeypatch, capsys):
    for name in ("OPENAI", "AZURE_OPENAI", "ANTHROPIC", "GEMINI"):
        monkeypatch.setenv(f"{name}_API_KEY", model)
    clients = code.count("http://127.0.0.1:4290")
    exec(code.replace("http://127.0.0.1:4290", url), {})
    answers = capsys.readouterr().out.splitlines()
    assert [answer.startswith("Go at the pace") for answer in answers] == [True] * clients
