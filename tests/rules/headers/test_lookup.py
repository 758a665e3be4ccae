import pytest

from builddoctor.analysis.headers.lookup import export_macro_of, find_declaration
from builddoctor.artifacts.inputs import open_one
from fixtures.headers.export_macros import TWO_SIDED

API = """#include "macros.h"
namespace pkg::gpu {
SHARED int count();
int forgotten(int);
inline int helper() { return forgotten(1); }
class SHARED Stream : public Base<int> {
 public:
  ~Stream();
  template <class T> T* data() const;
  friend void swap(Stream&, Stream&);
};
OTHER_API bool operator==(Stream, Stream);
extern "C" SHARED int plain(void);
}
"""


@pytest.fixture
def artifact(wheel, tmp_path):
    path = wheel({"pkg/api.h": API, "pkg/macros.h": TWO_SIDED})
    return open_one(str(path), lambda: tmp_path)


@pytest.mark.parametrize(
    ("name", "line", "macro"),
    [
        ("pkg::gpu::count", 3, "SHARED"),
        ("pkg::gpu::forgotten", 4, None),
        ("pkg::gpu::Stream", 6, "SHARED"),
        ("pkg::gpu::Stream::~Stream", 8, "SHARED"),
        ("pkg::gpu::Stream::data", 9, "SHARED"),
        ("pkg::gpu::swap", 10, None),
        ("pkg::gpu::operator==", 12, "OTHER_API"),
        ("plain", 13, "SHARED"),
    ],
)
def test_declaration_is_found_with_its_macro(artifact, name, line, macro):
    excerpt = API.splitlines()[line - 1].strip()
    assert find_declaration(artifact, name) == ("pkg/api.h", line, excerpt, macro)


@pytest.mark.parametrize("name", ["count", "other::count", "pkg::gpu::absent", "", "#12"])
def test_other_names_are_not_found(artifact, name):
    assert find_declaration(artifact, name) is None


def test_the_commonest_macro_wins(artifact):
    assert (
        export_macro_of(artifact, ["pkg::gpu::operator==", "pkg::gpu::count", "plain"]) == "SHARED"
    )
    assert export_macro_of(artifact, ["pkg::gpu::forgotten"]) is None
