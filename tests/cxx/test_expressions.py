import random

import pytest

from builddoctor.cxx.syntax.expressions import MacroEnvironment, evaluate
from builddoctor.platforms.targets import TARGETS
from fixtures.headers.compilers import Judge

MACROS = {"TWO": "2", "SUM": "(TWO + 1)", "OFF": None}
OPERANDS = ["0", "1", "7", "010", "0x1F", "3L", "TWO", "SUM", "OFF", "defined OFF", "defined(TWO)"]
SIGNS = ["||", "&&", "|", "^", "&", "==", "!=", "<", ">", "<=", ">=", "+", "-", "*", "/", "%", ">>"]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("WHO", None),
        ("WHO || TWO", True),
        ("WHO && OFF", False),
        ("__has_include(<vector>)", None),
        ("-1 < 1u", None),
        ("1 / 0", None),
        ("1 +", None),
        ("", None),
        ("LOOP", None),
        ("not OFF and TWO", True),
        ("sizeof(long) * CHAR_BIT == 32", True),
        ("sizeof(Thing) == 8", None),
        ("std::is_same<std::int64_t, signed long long int>::value", True),
        ("std::is_same_v<T, long>", None),
    ],
)
def test_what_is_not_known_stays_unknown(text, value):
    target = TARGETS["armv7-linux"]
    environment = MacroEnvironment({**target.macros, **MACROS, "LOOP": "LOOP + LOOP"}, target.types)
    assert evaluate(text, environment) is value


def expression(chance, depth):
    if not depth:
        return chance.choice(OPERANDS)
    left, middle, right = (expression(chance, chance.randrange(depth)) for _ in range(3))
    binary = f"{left} {chance.choice(SIGNS)} {right}"
    unary = f"{chance.choice('!-~')} {left}"
    return chance.choice([binary, binary, f"({binary})", unary, f"({left} ? {middle} : {right})"])


def test_conditions_agree_with_a_preprocessor(cc):
    chance = random.Random(1)
    texts = [expression(chance, 4) for _ in range(1000)]
    values = {text: evaluate(text, MacroEnvironment(dict(MACROS))) for text in texts}
    known = {text: value for text, value in values.items() if value is not None}
    assert len(known) > len(values) * 0.8
    lines = [f"#define {name} {body}" for name, body in MACROS.items() if body]
    lines += [
        f"#if !({text}) == {int(value)}\n#error {text}\n#endif" for text, value in known.items()
    ]
    judge = Judge(cc)
    assert not judge.compile(judge.lay_out({"t": "\n".join(lines)}), "t", "x86_64-linux-gnu", "-w")
