"""Made-up prose with the word lengths of English."""

import random

_SEEDED = random.Random(1)
_WORDS = ["".join(_SEEDED.choices("etaoinshrdlucm", k=_SEEDED.randint(2, 9))) for _ in range(8000)]


def prose(source: random.Random, characters: int) -> str:
    return " ".join(source.choices(_WORDS, k=characters // 5 + 1))[:characters]
