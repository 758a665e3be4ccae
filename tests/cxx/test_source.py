import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from builddoctor.cxx.exports.macros import discover
from builddoctor.cxx.scan_source import source_facts
from builddoctor.cxx.streams.operators import Streams
from builddoctor.cxx.streams.probes import probes_for
from builddoctor.cxx.syntax import lexer
from builddoctor.cxx.syntax.conditions import Reach
from builddoctor.cxx.syntax.declarations import declared_in
from builddoctor.cxx.syntax.expressions import MacroEnvironment
from builddoctor.cxx.syntax.source import Source
from builddoctor.platforms.targets import USUAL_TARGETS, WINDOWS
from fixtures.headers import export_macros, int64, streams

SAMPLES = [text for text, _ in (*int64.REJECTED.values(), *int64.FORMATS.values())]
SAMPLES += [*int64.POINTERS.values(), export_macros.BOTH_MACROS]
SAMPLES += [files["half.h"] for files, _ in streams.GUARDED.values()]
SAMPLES += [files["half.h"] for files in streams.WITHOUT_OSTREAM.values()]
NOISE = [*"(){}<>[],;:*&=#\"'\\\n", "", "/*", "//", 'R"(', "::", "long", "operator", "\n#else\n"]


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("a /* b */ c // d\ne", "a c e"),
        ('a "b \\" /* c" d', "a d"),
        ("a '\"' b '\\'' c", "a b c"),
        ("a 1'000'000 b 'c' d", "a b d"),
        ('a R"x(b )" c\n)x" d', "a R d"),
        ('a BAR"(" b', "a BAR b"),
        ("a // b \\\n c\nd", "a d"),
        ("lo\\\nng", "long"),
        ("#error don't\na", "a"),
        ("a /* b", "a"),
    ],
)
def test_only_code_is_left(text, names):
    tokens = lexer.tokenize(Source(lexer.decode(text.encode())).code)
    assert " ".join(filter(lexer.is_name, tokens)) == names


@given(st.text("ab/*\"'\\\nR()# "))
def test_masking_keeps_offsets(text):
    source = Source(lexer.decode(text.encode()))
    assert len(source.code) == len(source.masked) == len(source.text)


@given(st.lists(st.sampled_from(["a\n", "/* \n */", "b \\\n", "// c\r\n", "#if 1\n", '"d"'])))
def test_lines_are_those_of_the_file(pieces):
    text = "".join(pieces)
    source = Source(lexer.decode(f"{text}here".encode()))
    assert source.line_at(source.text.index("here")) == text.count("\n") + 1


@pytest.mark.parametrize(
    ("text", "reached"),
    [
        ("#ifdef ON\nhere\n#endif", True),
        ("#ifdef ON\n#else\nhere\n#endif", False),
        ("#ifdef OFF\n#elif ON > 1\nhere\n#endif", True),
        ("#ifdef WHO\n#elifdef ON\nhere\n#endif", None),
        ("#ifdef OFF\n#if WHO\nhere\n#endif\n#endif", False),
        ("#ifndef A_H\n#define A_H\n\nhere\n#endif", True),
        ("#undef ON\n#ifdef ON\nhere\n#endif", False),
        ("#if WHO\n#undef ON\n#endif\n#ifdef ON\nhere\n#endif", None),
        ("#endif\n#else\nhere", True),
    ],
)
def test_branches(text, reached):
    source = Source(lexer.decode(text.encode()))
    reach = Reach(source, MacroEnvironment({"ON": "2", "OFF": None}))
    assert reach.at(source.text.index("here")) is reached


@settings(max_examples=400)
@given(
    st.sampled_from(SAMPLES),
    st.lists(st.tuples(st.floats(0, 1), st.integers(0, 12), st.sampled_from(NOISE)), max_size=4),
)
def test_damaged_source_gives_only_places_inside_it(text, edits):
    for fraction, length, noise in edits:
        at = int(fraction * len(text))
        text = text[:at] + noise + text[at + length :]
    source = Source(lexer.decode(text.encode()))
    found = source_facts("a.h", text.encode(), USUAL_TARGETS)
    macros = discover({"a.h": found.macro_words}, lambda _: source, WINDOWS.macros)
    places = [place for fault in found.width_faults for place in fault.locations]
    places += [each.location for each in (*found.stream_suspects, *probes_for("", Streams(source)))]
    places += [source.location("", each.offset) for each in declared_in(source, macros)]
    assert all(1 <= place.line <= text.count("\n") + 1 for place in places)
