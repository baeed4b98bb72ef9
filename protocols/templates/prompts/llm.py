"""Asks a model one question. `complete` is an offline STAND-IN: no real model is called until you replace it."""

import operator
import random
import re

from caju_dsl import kernel


@kernel(cell=True)  # one call for each item, prompt and sample
def ask(template: str, question: str, seed: int) -> str:
    """The letter that the model chose. A reply without one is "?", which counts as wrong."""
    reply = complete(template.replace("{question}", question), seed)
    letters = re.findall(r"Answer: ([A-D])\b", reply)
    return str(letters[-1]) if letters else "?"


def complete(prompt: str, seed: int) -> str:
    """THE REAL CALL GOES HERE: send `prompt` to your provider's client, and return the reply's text.

    Name the exact model version in this file, which is locked. Read the key from the environment, because the record
    keeps a copy of this file. If a call fails, let it raise: `caju-dsl run` goes on from the answers already sealed.
    """
    return stand_in(prompt, seed)


def stand_in(prompt: str, seed: int) -> str:
    """Works the sum out, but sometimes guesses. How often is invented, and says nothing about real prompts."""
    a, sign, b = re.findall(r"What is (\d+) ([-+*]) (\d+)\?", prompt)[-1]
    options = {int(value): letter for letter, value in re.findall(r"([A-D])\) (-?\d+)", prompt)[-4:]}
    right = options[{"+": operator.add, "-": operator.sub, "*": operator.mul}[sign](int(a), int(b))]
    skill = 0.8 if "step by step" in prompt else 0.78 if "Examples" in prompt else 0.6
    rng = random.Random(f"{seed} {prompt}")
    return f"Answer: {right if rng.random() < skill else rng.choice('ABCD')}"
