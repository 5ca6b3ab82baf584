"""A planner, an executor and a checker that need no model: `python agents.py ROLE`.

None of them knows the round. The checker runs the code that the executor wrote, and the planner
adds a step only because it is handed the checker's suggestion.
"""

import json
import runpy
import sys
from pathlib import Path

CASES = {"Hello, World!": "hello-world", "Crème brûlée": "creme-brulee"}
SLUG = """import re

def slug(title):
    return "-".join(re.findall("[a-z0-9]+", title.lower()))
"""
FOLD = '    title = unicodedata.normalize("NFKD", title).encode("ascii", "ignore").decode()\n'


def section(prompt: str, title: str) -> list[str]:
    return prompt.partition(f"## {title}")[2].partition("\n\n")[0].splitlines()[1:]


def planner(prompt: str) -> None:
    suggested = [line.removeprefix("- ") for line in section(prompt, "Suggestions")]
    plan = {
        "intent": "Turn titles into slugs",
        "acceptanceCriteria": [{"criterion": f"{a} gives {b}"} for a, b in CASES.items()],
        "steps": ["Write slug.py", *suggested],
    }
    print(f"Here is my plan.\n```json\n{json.dumps(plan, indent=2)}\n```")


def executor(prompt: str) -> None:
    file = Path("slug.py")
    if "accents" in section(prompt, "Your step")[0]:
        source = file.read_text().replace("    return", f"{FOLD}    return")
        file.write_text(f"import unicodedata\n{source}")
    else:
        file.write_text(SLUG)
    print(f"slug.py is now:\n{file.read_text()}")


def checker(prompt: str) -> None:
    slug = runpy.run_path("slug.py")["slug"]
    failed = [
        {"criterion": f"{title} gives {wanted}", "reason": f"it gave {slug(title)}"}
        for title, wanted in CASES.items()
        if slug(title) != wanted
    ]
    verdict = {
        "passed": not failed,
        "summary": f"{len(CASES) - len(failed)} of {len(CASES)} cases hold",
        "failedCriteria": failed,
        "improvementSuggestions": ["Fold accents to ASCII first"] if failed else [],
    }
    print(f"I ran the cases. Verdict: {json.dumps(verdict)}")


{"planner": planner, "executor": executor, "checker": checker}[sys.argv[1]](sys.stdin.read())
