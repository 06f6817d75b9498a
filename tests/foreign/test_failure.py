import pytest

from archwheel.build.foreign.failure import first_error, without_colours

AFTERMATH = """
make: *** [Makefile:2: all] Error 1
Traceback (most recent call last):
  File "setup.py", line 9, in <module>
subprocess.CalledProcessError: Command 'make' returned non-zero exit status 2.
"""


@pytest.mark.parametrize(
    ("before", "error"),
    [
        ("g++ -Werror -c a.cpp", "a.cpp:1:10: fatal error: b.h: No such file or directory"),
        ("k.cu(1): warning #177-D: unused", 'k.cu(3): error: expected a ";"\n  int a\n       ^'),
        ("g++ -shared a.o -o a.so", "/usr/bin/ld: cannot find -lcudnn: No such file or directory"),
        ("-- Found Python", "CMake Error at CMakeLists.txt:4 (find_package):\n  No NCCL."),
    ],
)
def test_the_cause_is_shown_and_not_what_followed(before, error):
    coloured = error.replace("error:", "\x1b[01;31m\x1b[Kerror:\x1b[m")
    assert first_error(without_colours(f"{before}\n{coloured}{AFTERMATH}"), []) == error


def test_with_no_compiler_error_it_is_the_scripts_exception():
    assert first_error(AFTERMATH, []).startswith("subprocess.CalledProcessError")
