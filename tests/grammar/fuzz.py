"""Coverage-guided fuzzing of the parser and the checker.

pip install atheris
python tests/grammar/fuzz.py /tmp/corpus -max_total_time=300 -max_len=30000 -artifact_prefix=/tmp/
"""

import random
import sys
from pathlib import Path

import atheris

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

with atheris.instrument_imports(include=["caju_dsl"]):
    import texts

    import caju_dsl.interpreter.check.verdicts  # noqa: F401 - the checker loads it late


def mutate(data, most, seed):
    rng = random.Random(seed)
    if rng.random() < 0.2:
        return atheris.Mutate(data, most)
    return texts.mutated(data.decode(errors="replace"), rng).encode()[:most]


def main():
    (corpus := Path(sys.argv[1])).mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(texts.SEEDS):
        (corpus / f"seed{number}").write_text(seed, encoding="utf-8")
    atheris.Setup(sys.argv, lambda data: texts.judged(data.decode(errors="replace")), custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
