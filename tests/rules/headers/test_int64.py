import tarfile

import pytest

from builddoctor.platforms.targets import TARGETS, USUAL_TARGETS
from fixtures.headers import int64
from fixtures.headers.int64 import ACCESSORS, FORMATS, HEALTHY, POINTERS, PRELUDE, REJECTED
from fixtures.wheels import make_tree

RULE = "int64-long-assumption"
# One of each integer model.
MODELS = ("x86_64-linux", "armv7-linux", "aarch64-macos", "x86_64-windows")
NARROW = {target.name for target in USUAL_TARGETS if target.long_bytes == 4}
SHIFT = "inline int64_t big() { return 1L << 40; }\n"


def accessing(call):
    return f"{int64.TENSOR}void use(const Tensor& t) {{ {call}; }}\n"


def repaired(case):
    text, edit = case
    return text.replace(*edit)


@pytest.fixture(scope="module")
def hit(by_case):
    """The targets that the rule names for each text."""
    pairs = [*REJECTED.values(), *FORMATS.values()]
    texts = [*(text for text, _ in pairs), *map(repaired, pairs), *HEALTHY.values()]
    texts += [*POINTERS.values(), *(text.replace("long", "int64_t") for text in POINTERS.values())]
    texts += map(accessing, [*ACCESSORS.values(), "t.data_ptr<int64_t>()"])
    found = by_case({text: {"case.h": PRELUDE + text} for text in texts})
    assert {finding.rule for findings in found.values() for finding in findings} == {RULE}
    return {
        text: {name for finding in findings for name in finding.details["targets"]}
        for text, findings in found.items()
    }


def rejecting(judge, text, *flags):
    directory = judge.lay_out({"case.h": PRELUDE + text})
    flags = ("-Werror=shift-count-overflow", "-fno-ms-compatibility", *flags)
    return {
        name for name in MODELS if judge.compile(directory, "case.h", TARGETS[name].triple, *flags)
    }


@pytest.mark.parametrize("name", REJECTED)
def test_names_the_targets_that_a_compiler_rejects(name, hit, judge):
    faulty, fixed = REJECTED[name][0], repaired(REJECTED[name])
    assert hit[faulty] & set(MODELS) == rejecting(judge, faulty) != set()
    assert hit[fixed] == rejecting(judge, fixed) == set()


@pytest.mark.parametrize("name", FORMATS)
def test_format_is_wrong_where_long_is_narrow(name, hit, judge):
    faulty, fixed = FORMATS[name][0], repaired(FORMATS[name])
    assert hit[faulty] == NARROW
    assert NARROW & set(MODELS) <= rejecting(judge, faulty, "-Werror=format")
    assert hit[fixed] == rejecting(judge, fixed, "-Werror=format") == set()


@pytest.mark.parametrize("call", [*ACCESSORS.values(), "t.data_ptr<int64_t>()"])
def test_accessor_is_wrong_where_it_does_not_link(call, hit, judge):
    files = {"use": PRELUDE + accessing(call), "lib": PRELUDE + int64.TENSOR + int64.TENSOR_LIBRARY}
    directory = judge.lay_out(files)
    for target in ("x86_64-linux", "armv7-linux"):
        for name in files:
            assert not judge.compile(directory, name, TARGETS[target].triple, "-fno-exceptions")
        linked = judge.run(directory, "ld.lld", "-e", "0", "use.o", "lib.o", "-o", "out")
        assert ("undefined symbol: " in linked) == (target in hit[accessing(call)])


@pytest.mark.parametrize("name", POINTERS)
def test_pointer_is_wrong_where_long_is_narrow(name, hit):
    assert hit[POINTERS[name]] == NARROW
    assert not hit[POINTERS[name].replace("long", "int64_t")]


@pytest.mark.parametrize("name", HEALTHY)
def test_look_alike_is_not_accused(name, hit):
    assert not hit[HEALTHY[name]]


@pytest.mark.parametrize(
    ("platform", "targets", "name", "text", "severity"),
    [
        ("manylinux_2_28_x86_64", (), "a.h", SHIFT, "warning"),
        ("any", (), "a.h", SHIFT, "warning"),
        ("win_amd64", (), "a.h", SHIFT, "error"),
        ("win32", (), "a.h", SHIFT, "error"),
        ("manylinux_2_28_x86_64", ("armv7-linux",), "a.h", SHIFT, "error"),
        ("win_amd64", (), "a.cpp", SHIFT, "warning"),
        ("win_amd64", (), "a.h", "#define BIG (1L << 40)\n", "warning"),
        ("win_amd64", (), "a.h", f"#ifdef WITH_CUDA\n{SHIFT}#endif\n", "warning"),
    ],
)
def test_error_only_on_a_promised_target(check, wheel, platform, targets, name, text, severity):
    path = wheel({f"pkg/{name}": text}, platform=platform)
    [finding] = check(path, select=(RULE,), targets=targets).findings
    assert finding.severity == severity


def test_path_limits_the_targets(headers):
    report = headers({"win32/a.c": SHIFT, "macos/a.c": SHIFT, "kernel.cu": SHIFT})
    [finding] = report.findings
    assert finding.details["targets"] == ["x86_64-windows"]
    assert [place.path for place in finding.locations] == ["kernel.cu", "win32/a.c"]


def test_sdist_is_checked_by_abi_too(check, tmp_path):
    tree = make_tree(tmp_path / "pkg-1.0", {"ops.cpp": accessing("t.item<long>()")})
    with tarfile.open(tmp_path / "pkg-1.0.tar.gz", "w:gz") as archive:
        archive.add(tree, "pkg-1.0")
    report = check(tmp_path / "pkg-1.0.tar.gz", family="abi", targets=("arm64-macos",))
    [finding] = report.findings
    assert (finding.severity, finding.locations[0].path) == ("error", "pkg-1.0/ops.cpp")


def test_encodings_and_line_ends_give_the_same_place(headers):
    text = f"// café\n#define A \\\n  1\n/* one\n two */\n{SHIFT}"
    files = {f"{name}.h": text.encode(name) for name in ("utf-8-sig", "latin-1", "utf-16")}
    files |= {"be.h": text.encode("utf-16-be"), "crlf.h": text.replace("\n", "\r\n").encode()}
    [finding] = headers(files).findings
    places = [(place.line, place.excerpt) for place in finding.locations]
    assert places == [(6, SHIFT.strip())] * len(files)


@pytest.mark.parametrize(
    "text",
    [
        "#if 1\n" * 300 + SHIFT,
        f"#if {'(' * 300}1{')' * 300}\n{SHIFT}#endif\n",
        "namespace a {" * 300 + "void f(long); void f(int64_t);",
    ],
    ids=["conditions", "expression", "scopes"],
)
def test_nesting_past_a_limit_is_not_a_pass(headers, text):
    report = headers({"deep.h": text})
    assert report.exit_status == 3
    assert "past the limit" in report.unchecked[0].reason
