"""Protocol texts to mutate, and what must hold of any text at all."""

import re
from pathlib import Path

from caju_dsl.interpreter.protocol import analyse

ROOT = Path(__file__).resolve().parents[1]
PROTOCOLS = sorted([*(ROOT / "protocols").rglob("*.proto"), *(ROOT / "tests").rglob("*.proto")])
SEEDS = [path.read_text(encoding="utf-8") for path in PROTOCOLS]
# The user's Python of all the seeds, so that no file is read.
SOURCES = {file.name: file.read_bytes() for path in PROTOCOLS for file in path.parent.glob("*.py")}
TOKEN = re.compile(r'"[^"]*"|\d{4}-\d\d-\d\d|[\d.]+e-?\d+|[\d.]*\d|\w+|[<>=!]=|\S')
ODD = ["0", "-1", "1e308", "1e18", "0.5", "none", "[]", "{}", '""', '"\\u0000"', "[[1]]", "(1 / 0)", "true", "注"]


def tokens(text):
    return TOKEN.findall(re.sub(r"#.*", "", text))


WORDS = sorted({*ODD, *(token for seed in SEEDS for token in tokens(seed))})


def mutated(text, rng):
    """Changes a few tokens. Most changes keep the syntax, so that the text reaches the checker."""
    words = tokens(text) or ["caju"]
    values = [word for word in words if word[0].isalnum() or word[0] == '"'] or ODD
    for _ in range(rng.choice([1, 1, 2, 3])):
        at, other = rng.randrange(len(words)), rng.randrange(len(words))
        starts = [index + 1 for index, word in enumerate(words[:-1]) if word in ("=", "(", ",", "[", "+", "*")] or [at]
        value, new = rng.choice(starts), rng.choice(values if rng.random() < 0.6 else ODD)
        match rng.randrange(9):
            case 0:
                words[at] = rng.choice(WORDS)
            case 1:
                words[at : at + rng.randrange(4)] = words[other : other + rng.randrange(8)] or [new]
            case 2:
                words[value] = f"{rng.choice(values)}({words[value]})"
            case 3:
                words[value] = f"{new} {rng.choice(['+', '/', '^', '==', 'and', 'in'])} {words[value]}"
            case 4:
                words[value] += rng.choice([f"[{new}]", f".{rng.choice(values)}"])
            case 5:
                words[at] = rng.choice([word for word in words if word.isupper() == words[at].isupper()])
            case _:
                words[value] = new
    return " ".join(words)


def judged(text):
    """The checker's codes for a text. It raises nothing, and each diagnostic can be shown."""
    plan, found = analyse(Path("fuzzed.proto"), text, stored=SOURCES)
    assert all(0 <= each.span.start <= each.span.end <= max(len(text), 1) for each in found.diagnostics)
    assert all(each.message and each.help for each in found.diagnostics)
    str(found), found.to_json()
    assert not found.ok or plan.digest
    return {each.code for each in found.diagnostics}
