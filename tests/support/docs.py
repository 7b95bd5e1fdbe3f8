import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def page(name):
    return (ROOT / ("README.md" if name == "README" else f"docs/{name}.md")).read_text("utf-8")


def examples(name, language="python"):
    return re.findall(rf"^```{language}\n(.*?)^```", page(name), re.DOTALL | re.MULTILINE)


def file_name(example):
    """An example that starts with a comment such as `# app.py` is a file, not a script."""
    match = re.match(r"# (\w+\.py)\n", example)
    return match and match[1]
