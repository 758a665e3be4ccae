from fixtures.projects import extension_path, needing
from fixtures.reading import only, verdicts
from fixtures.toolchain import MACOS, WINDOWS


def chain(cc, target, directory, **options):
    inner = cc.library(target, "inner")
    source = "IMPORT int inner(void); EXPORT int outer(void) { return inner(); }"
    outer = cc.library(target, "outer", source, links=[inner])
    return {
        extension_path(target): cc.extension(target, calls=["outer"], links=[outer], **options),
        f"{directory}/{outer.name}": outer,
        f"{directory}/{inner.name}": inner,
    }


def test_lc_rpath_is_inherited(cc, wheel, check):
    files = chain(cc, MACOS, "pkg/lib", rpath=["@loader_path/lib"])
    assert verdicts(check(wheel(files, platform=MACOS.tag))) == {}


def test_executable_path_is_the_interpreters_for_an_extension(cc, wheel, check):
    files = chain(cc, MACOS, "pkg/lib", rpath=["@executable_path/lib"])
    assert verdicts(check(wheel(files, platform=MACOS.tag))) == {"library-unreachable": "error"}
    links = [files["pkg/lib/libouter.dylib"]]
    del files[extension_path(MACOS)]
    files["pkg/tool"] = cc.program(
        MACOS, "tool", calls=["outer"], links=links, rpath=["@executable_path/lib"]
    )
    assert verdicts(check(wheel(files, platform=MACOS.tag))) == {}


def test_a_weak_library_may_be_absent(cc, wheel, check):
    library = cc.library(MACOS, "extra")
    flags = [f"-L{library.parent}", "-weak-lextra"]
    files = {extension_path(MACOS): cc.extension(MACOS, calls=["extra"], ldflags=flags)}
    assert verdicts(check(wheel(files, platform=MACOS.tag)))["library-missing"] == "note"


def test_homebrew_paths_are_errors_and_apples_are_not(cc, wheel, check):
    def report(name):
        return check(wheel(needing(cc, MACOS, "libx.dylib", own_name=name), platform=MACOS.tag))

    assert verdicts(report("/usr/local/opt/libomp/lib/libomp.dylib")) == {
        "library-missing": "error"
    }
    assert verdicts(report("@rpath/libomp.dylib")) == {"library-missing": "error"}
    assert verdicts(report("/usr/lib/libz.1.dylib")) == {}


def test_dll_names_ignore_case(cc, wheel, check):
    files = chain(cc, WINDOWS, "pkg")
    files["pkg/INNER.DLL"] = files.pop("pkg/inner.dll")
    assert verdicts(check(wheel(files, platform=WINDOWS.tag))) == {}


def test_a_dlls_own_directory_is_not_searched_for_its_needs(cc, wheel, check):
    files = chain(cc, WINDOWS, "pkg")
    files["pkg/lib/inner.dll"] = files.pop("pkg/inner.dll")
    finding = only(check(wheel(files, platform=WINDOWS.tag)), "library-unreachable")
    assert "os.add_dll_directory" in finding.fix


def test_a_delay_loaded_dll_is_a_warning(cc, wheel, check):
    helper = "void *__delayLoadHelper2(void *a, void *b) { return 0; }"
    files = needing(cc, WINDOWS, "late.dll", source=helper, ldflags=["/delayload:late.dll"])
    assert verdicts(check(wheel(files, platform=WINDOWS.tag))) == {"library-missing": "warning"}
