"""The fuzz targets, on seeded mutations of valid inputs."""

import random

import pytest

from fuzz.targets import EXPECTED, TARGETS, seeds

ROUNDS = 300
EXTREMES = [b"\0" * 4, b"\xff" * 4, b"\xff\xff\xff\x7f", b"\1\0\0\0", b"\xff" * 8]


def mutated(rng, data):
    copy = bytearray(data)
    for _ in range(rng.randint(1, 4)):
        at = rng.randrange(min(len(copy), rng.choice([256, 2048, len(copy)])))
        patch = rng.choice([*EXTREMES, rng.randbytes(1), rng.randbytes(1)])
        copy[at : at + len(patch)] = patch
    return bytes(copy[: rng.choice([None, None, None, rng.randrange(len(copy))])])


@pytest.mark.parametrize("name", TARGETS)
def test_damage_ends_in_a_message(cc, name):
    rng, inputs = random.Random(name), seeds(cc)[name]
    for data in inputs:
        TARGETS[name](data)
    unexpected = []
    for number in range(ROUNDS):
        try:
            TARGETS[name](mutated(rng, rng.choice(inputs)))
        except EXPECTED as error:
            assert str(error)  # noqa: PT017  (most mutations raise nothing)
        except Exception as error:
            unexpected.append((number, error))
    assert unexpected == []
