"""Users' text in C++: it stays text in strings and comments, and names stay harmless."""

import re

from reweightkit.errors import JobError

# Keywords up to C++23, and the lower-case macros that a compiler or the C library may define.
_RESERVED = """
alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t
char32_t class co_await co_return co_yield compl concept const const_cast consteval constexpr
constinit continue decltype default delete do double dynamic_cast else enum explicit export extern
false float for friend goto if inline int long mutable namespace new noexcept not not_eq nullptr
operator or or_eq private protected public register reinterpret_cast requires return short signed
sizeof static static_assert static_cast struct switch template this thread_local throw true try
typedef typeid typename typeof union unsigned using virtual void volatile wchar_t while xor xor_eq
std errno i386 linux math_errhandling stderr stdin stdout unix NULL EOF NAN INFINITY
"""
# Not printable ASCII, or able to end a string, join two lines, or form a trigraph or /* or */.
_UNSAFE = re.compile(rb'[^ -~]|["\\]|(?<=\?)\?|(?<=\*)/|(?<=/)\*')


def quoted(text: str) -> str:
    """A string literal, which is as safe in a comment."""
    raw = text.encode(errors="backslashreplace")
    return '"' + _UNSAFE.sub(lambda match: b"\\%03o" % match[0][0], raw).decode() + '"'


def word(text: str) -> str:
    """The letters and digits of a text, fit to follow a prefix in an identifier."""
    return "_".join(re.findall(r"[A-Za-z0-9]+", text))


def namespace_for(stem: str) -> str:
    """Nested and in lower case, so that it meets neither `signal()` nor the macro `B0`."""
    name = word(stem).lower()
    if not name[:1].isalpha() or name in _RESERVED.split():
        name = word(f"model {name}")
    return f"reweightkit::{name}"


def checked_namespace(namespace: str) -> str:
    for name in namespace.split("::"):
        if not re.fullmatch(r"[A-Za-z](_?[A-Za-z0-9])*_?", name) or name in _RESERVED.split():
            raise JobError(
                f"--namespace: {name!r} cannot name a namespace; "
                "use letters, digits and single underscores, and no word that C++ reserves"
            )
    return namespace
