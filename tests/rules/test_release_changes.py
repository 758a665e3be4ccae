import pytest

import builddoctor
from fixtures.gpu import embedding, fatbin
from fixtures.projects import extension_path, needing, with_library
from fixtures.reading import only, verdicts
from fixtures.toolchain import LINUX, MACOS, WINDOWS


def changes(old, new):
    return verdicts(builddoctor.diff(old, new, ignore="size-changed"))


def test_a_new_version_for_a_new_python_changes_nothing(cc, wheel, cli):
    old, new = with_library(cc), with_library(cc)
    new[extension_path().replace("311", "312")] = new.pop(extension_path())
    assert cli("diff", wheel(old), wheel(new, version="2.0", python="cp312-cp312")).returncode == 0


@pytest.mark.parametrize("target", [LINUX, MACOS, WINDOWS])
def test_removed_exports_break_and_added_ones_do_not(cc, wheel, target):
    one = "EXPORT int kept(void) { return 1; }"
    few, many = (
        wheel({f"pkg/{target.library('core')}": cc.library(target, "core", s)}, platform=target.tag)
        for s in (one, one + "EXPORT int gone(void) { return 2; }")
    )
    assert only(builddoctor.diff(many, few), "exports-removed").details["symbols"] == ["gone"]
    assert (changes(many, few), changes(few, many)) == ({"exports-removed": "error"}, {})


def test_a_new_soname_breaks_what_was_linked_to_the_old(cc, wheel):
    old, new = (wheel({f"pkg/{n}": cc.build(LINUX, n, "")}) for n in ("libb.so.1", "libb.so.2"))
    assert changes(old, new) == {"binary-removed": "error"}


def test_a_binary_that_is_gone(cc, wheel, cli):
    done = cli("diff", wheel(with_library(cc)), wheel({"pkg/__init__.py": ""}))
    assert done.returncode == 1
    assert "binary-removed" in done.stdout
    assert "size-changed" in done.stdout


@pytest.mark.parametrize(
    ("name", "severity"),
    [("libgomp.so.1", "error"), ("libcuda.so.1", "warning"), ("libz.so.1", "note")],
)
def test_a_library_that_is_newly_needed(cc, wheel, name, severity):
    old = wheel({extension_path(): cc.extension(LINUX)})
    assert changes(old, wheel(needing(cc, LINUX, name))) == {"library-added": severity}


@pytest.mark.parametrize(
    ("target", "lower", "higher"),
    [(LINUX, "manylinux2014_x86_64", LINUX.tag), (MACOS, MACOS.tag, "macosx_14_0_arm64")],
)
def test_the_floor(cc, wheel, target, lower, higher):
    old, new = (wheel(with_library(cc, target), platform=tag) for tag in (lower, higher))
    assert (changes(old, new), changes(new, old)) == ({"floor-raised": "error"}, {})


@pytest.mark.parametrize(
    ("before", "severity"), [("sm_50", "error"), ("sm_86", "note"), ("compute_80", "error")]
)
def test_a_dropped_gpu_in_a_renamed_library(cc, wheel, before, severity):
    old, new = (
        wheel({f"pkg.libs/{name}": cc.library(LINUX, "k", embedding(fatbin(*archs)))})
        for name, archs in (
            ("libk-11111111.so.3.2", [before, "sm_80"]),
            ("libk-22222222.so.4", ["sm_80"]),
        )
    )
    assert changes(old, new) == {"gpu-arch-dropped": severity}


def test_an_unreadable_release_is_never_a_pass(wheel):
    good, bad = wheel({}), wheel({})
    bad.write_bytes(b"")
    assert builddoctor.diff(bad, good).exit_status == builddoctor.diff(good, bad).exit_status == 1
