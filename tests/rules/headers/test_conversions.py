import pytest

from builddoctor.platforms.targets import TARGETS
from fixtures.headers.conversions import HEALTHY, MISCOMPUTED, REJECTED, RETURNS_LONG, project
from fixtures.headers.int64 import TENSOR

MODELS = ("x86_64-linux", "armv7-linux", "aarch64-macos", "x86_64-windows")
NARROW = {"armv7-linux", "x86_64-windows"}


@pytest.fixture(scope="module")
def hit(by_case):
    """For each text, the kinds that are found and the models that they hit."""
    texts = [x for _, text, edit in REJECTED.values() for x in (text, text.replace(*edit))]
    texts += [x for text in MISCOMPUTED.values() for x in (text, text.replace("1UL", "1ULL"))]
    texts += [*HEALTHY.values(), RETURNS_LONG, RETURNS_LONG.replace("strtol", "strtoll")]
    found = by_case({text: project(text) for text in texts})
    return {
        text: {x.details["kind"]: set(MODELS) & set(x.details["targets"]) for x in findings}
        for text, findings in found.items()
    }


def rejecting(judge, text, *flags):
    directory = judge.lay_out(project(text))
    flags = ("-fno-ms-compatibility", *flags)
    return {x for x in MODELS if judge.compile(directory, "case.cpp", TARGETS[x].triple, *flags)}


@pytest.mark.parametrize("name", REJECTED)
def test_names_the_targets_that_a_compiler_rejects(name, hit, judge):
    kind, faulty, edit = REJECTED[name]
    assert hit[faulty] == {kind: rejecting(judge, faulty, "-Werror=shorten-64-to-32")}
    assert not hit[faulty.replace(*edit)]
    assert not rejecting(judge, faulty.replace(*edit), "-Werror=shorten-64-to-32")


@pytest.mark.parametrize("name", MISCOMPUTED)
def test_shift_by_a_variable(name, hit, judge):
    def wrong_on(text):
        return rejecting(judge, f"constexpr {text}\nstatic_assert(g(40) == 1ULL << 40);")

    faulty, repaired = MISCOMPUTED[name], MISCOMPUTED[name].replace("1UL", "1ULL")
    assert hit[faulty] == {"open shift": wrong_on(faulty)} == {"open shift": NARROW}
    assert not hit[repaired]
    assert not wrong_on(repaired)


def test_long_result_is_stored_in_64_bits(hit):
    assert hit[RETURNS_LONG] == {"function": NARROW}
    assert not hit[RETURNS_LONG.replace("strtol", "strtoll")]


@pytest.mark.parametrize("name", HEALTHY)
def test_look_alike_is_quiet_and_compiles(name, hit, judge):
    assert not hit[HEALTHY[name]]
    assert not rejecting(judge, HEALTHY[name])


@pytest.mark.parametrize(
    ("text", "severity"),
    [
        (REJECTED["literal"][1], "error"),
        (REJECTED["product"][1], "warning"),
        ('void f(char* s, idx_t n) { snprintf(s, 9, "%ld", n); }', "error"),
        ('void f(void* out, idx_t n) { fprintf(out, "%ld", n); }', "error"),
        ('void f(idx_t n) { fprintf(stderr, "%ld", n); }', "note"),
        ('void f(idx_t n) { LOG_INFO("%ld", n); }', "note"),
    ],
)
def test_severity_on_a_promised_target(headers, text, severity):
    [finding] = headers(project(text), targets=("x86_64-windows",)).findings
    assert finding.severity == severity


def test_an_alias_counts_only_where_it_is_included(headers):
    files = project(REJECTED["product"][1])
    files["case.cpp"] = files["case.cpp"].replace("<lib/types.h>", "<other/types.h>")
    assert not headers(files).findings


def test_aliases_are_followed_in_a_wheel_and_into_a_companion(check, wheel):
    files = project(REJECTED["product"][1])
    own = {"pkg/include/pkg/case.h": files.pop("case.cpp")}
    others = {f"pkg/include/{name}": text for name, text in files.items()}
    whole = check(wheel(own | others), family="headers")
    split = check(wheel(own), family="headers", with_paths=(wheel(others, name="other"),))
    assert [x.details["kind"] for x in (*whole.findings, *split.findings)] == ["narrowing"] * 2


@pytest.mark.parametrize(("guard", "expected"), [("GFLAGS", 9), ("OS_LINUX", 4), ("HAS_LONG64", 0)])
def test_a_switch_for_the_whole_file_is_an_option(headers, guard, expected):
    text = f"#ifdef {guard}\nstatic_assert(sizeof(long) == 3 && sizeof(int64_t) == 8);\n#endif\n"
    targets = [x for each in headers({"a.cpp": text}).findings for x in each.details["targets"]]
    assert len([x for x in targets if "android" not in x or expected == 9]) == expected


@pytest.mark.parametrize(
    ("name", "targets"),
    [
        ("a.mm", ["aarch64-macos", "x86_64-macos"]),
        ("a.m", ["aarch64-macos", "x86_64-macos"]),
        ("a.sycl", ["x86_64-windows"]),
        ("a.metal", []),
    ],
)
def test_other_languages_are_read_for_their_targets(headers, name, targets):
    files = {"t.h": "using narrow = long;", name: f'#import "t.h"\n{TENSOR}'}
    files[name] += "void f(Tensor t) { t.data_ptr<narrow>(); }"
    report = headers(files)
    assert [x for each in report.findings for x in each.details["targets"]] == targets
    assert not report.unchecked
