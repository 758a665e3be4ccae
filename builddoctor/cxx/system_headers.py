"""Headers that come with a compiler or a system rather than with a project."""


def _names(text: str, pattern: str = "{}") -> frozenset[str]:
    return frozenset(map(pattern.format, text.split()))


# Including one of these is how code gets, in practice, the definition of std::ostream.
DEFINE_OSTREAM = _names(
    """ostream iostream istream sstream fstream strstream syncstream spanstream iomanip complex
    filesystem iostream.h"""
)
STANDARD_CXX = """algorithm any array atomic barrier bit bitset charconv chrono codecvt compare
    concepts condition_variable coroutine deque exception execution expected format forward_list
    functional future initializer_list ios iosfwd iterator latch limits list locale map mdspan
    memory memory_resource mutex new numbers numeric optional print queue random ranges ratio regex
    scoped_allocator semaphore set shared_mutex source_location span stack stacktrace stdexcept
    stop_token streambuf string string_view system_error thread tuple type_traits typeindex
    typeinfo unordered_map unordered_set utility valarray variant vector version"""
STANDARD_C = """assert ctype errno fenv float inttypes iso646 limits locale math setjmp signal
    stdalign stdarg stdatomic stdbool stddef stdint stdio stdlib string tgmath time uchar wchar
    wctype complex"""
SYSTEM_C = """unistd fcntl pthread dlfcn dirent malloc alloca strings sched poll netdb pwd memory
    endian features execinfo getopt libgen semaphore syslog termios io direct process windows
    winsock2 ws2tcpip omp cxxabi Python pyconfig structmember frameobject datetime pythread
    patchlevel TargetConditionals arm_neon"""
KNOWN = DEFINE_OSTREAM | _names(STANDARD_CXX) | _names(STANDARD_C, "c{}")
KNOWN |= _names(f"{STANDARD_C} {SYSTEM_C}", "{}.h")
SYSTEM_DIRECTORIES = ("sys/", "linux/", "asm/", "bits/", "arpa/", "netinet/", "mach/", "mach-o/")


def is_system(name: str) -> bool:
    return name in KNOWN or name.startswith(SYSTEM_DIRECTORIES) or name.endswith("intrin.h")
