import pytest

from archwheel.build.foreign.scripts import read_scripts
from archwheel.build.foreign.torches import read_torch_request
from archwheel.errors import InputError
from tests.foreign.projects import write


@pytest.mark.parametrize(
    ("line", "variables"),
    [
        ("if os.getenv('FORCE_CUDA', '0') == '1': pass", {"FORCE_CUDA": "1"}),
        ("x = os.getenv('MY_FORCE_BUILD', 'FALSE') == 'TRUE'", {"MY_FORCE_BUILD": "TRUE"}),
        ("x = os.environ.get('USE_CUDA', '').lower() in ('yes', 'on')", {"USE_CUDA": "yes"}),
        ("x = os.environ.get('A_WITH_CUDA', 'False')", {"A_WITH_CUDA": "True"}),
        ("x = os.environ['BUILD_CUDA_EXT'] != 'OFF'", {"BUILD_CUDA_EXT": "ON"}),
        ("x = 'FORCE_CUDA' in os.environ or mode == 'true'", {"FORCE_CUDA": "1"}),
        ("x = os.getenv('FORCE_BUILD')\nif x == 'True': pass", {"FORCE_BUILD": "True"}),
        ("def f():\n  return flag('ENABLE_GPU')", {"ENABLE_GPU": "1"}),
        ("x = [os.getenv(n) for n in []], os.getenv('FORCE_ONLY_CUDA')", {}),
        ("x = os.getenv('A_SKIP_CUDA_BUILD'), os.getenv('NO_BUILD_CUDA')", {}),
        ("macros = [('WITH_CUDA', None)]  # os.getenv('FORCE_CUDA')", {}),
    ],
)
def test_a_switch_is_turned_on_as_the_script_spells_it(tmp_path, line, variables):
    write(tmp_path, {"setup.py": "from tools import options", "tools/options.py": line})
    assert read_scripts(tmp_path).switches.variables == variables


def test_only_usual_packages_are_added_and_torch_keeps_the_projects_limits(tmp_path):
    pyproject = """
        build-system.requires = ["setuptools", "torch>=2.9", "pywin32; os_name == 'nt'"]
        project.dependencies = ["Torch<2.12"]
    """
    setup = "import numpy.core, Cython, some_module, torch"
    scripts = read_scripts(write(tmp_path, {"pyproject.toml": pyproject, "setup.py": setup}))
    assert list(map(str, scripts.requires)) == ["setuptools", "torch>=2.9"]
    assert (scripts.undeclared, str(scripts.torch)) == (("cython", "numpy"), "<2.12,>=2.9")


def test_cmake_files_count_only_where_the_wheel_is_built_with_cmake(tmp_path):
    cmake = """
        option(LIB_CUDA "kernels" OFF)
        option(WITH_CUDA "kernels")
        option(NO_CUDA "cpu" OFF)
        option(LIB_CUDA_DEBUG "slow" OFF)
        # option(USE_GPU "old" OFF)
        find_package(Torch REQUIRED)
    """
    scripts = read_scripts(write(tmp_path, {"CMakeLists.txt": cmake, "setup.py": "setup()"}))
    assert (scripts.switches.cmake_options, scripts.torch) == ((), None)
    scripts = read_scripts(write(tmp_path, {"setup.py": "run(['cmake', '.'])"}))
    assert (scripts.switches.cmake_options, scripts.undeclared) == (
        ("LIB_CUDA", "WITH_CUDA"),
        ("torch",),
    )


@pytest.mark.parametrize(
    "text",
    [
        "[build-system",
        "build-system = 3",
        'build-system.requires = "torch"',
        'build-system.requires = ["a b"]',
        "build-system.build-backend = 3",
    ],
)
def test_a_damaged_pyproject_is_refused(tmp_path, text):
    with pytest.raises(InputError, match=r"(?s)pyproject\.toml.*correct it"):
        read_scripts(write(tmp_path, {"pyproject.toml": text}))


@pytest.mark.parametrize(
    "text", ["2.10", "2.10.0", " v2.10.0", "torch==2.10.0", "2.10.0+cu128", "<2.11", "2.10.*"]
)
def test_torch_is_named_as_people_write_it(text):
    versions = read_torch_request(text).versions
    assert ("2.10.0" in versions, "2.11.0" in versions) == (True, False)


@pytest.mark.parametrize("text", ["", "two", "2.11.0+cpu", "2..1"])
def test_other_text_is_no_torch(text):
    with pytest.raises(InputError, match=r"such as 2\.11\.0"):
        read_torch_request(text)
