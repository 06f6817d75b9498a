import pytest

from archwheel.binary.elf import Elf
from archwheel.binary.trace.graph import Graph
from archwheel.binary.trace.layout import Layout
from archwheel.binary.trace.reach import reachable
from archwheel.binary.trace.scan import arm
from tests.trace.samples import CROSS, SOURCES


@pytest.fixture(scope="module")
def library(compiler):
    link = ["-shared", "-Wl,--fix-cortex-a53-843419", SOURCES / "pages.S"]
    return Elf(compiler.make("libpages.so", compiler.require_tool(CROSS), *link).read_bytes())


@pytest.mark.parametrize(
    "function",
    [
        "across_a_branch",
        "through_a_copy_and_a_spill",
        "past_a_call_that_never_returns",
        "past_an_unknown_call_that_never_returns",
        "with_a_slot_that_is_used_again",
        "in_a_switch",
        "through_a_veneer",
    ],
)
def test_a_page_is_paired_with_its_own_offset(library, function):
    address = {symbol.name: symbol.value for symbol in library.symbols}
    layout = Layout(library)
    reached = reachable(Graph(layout, arm.scan(layout, []), [], []).edges, [address[function]])
    assert address["wanted"] in reached
    assert address["decoy"] not in reached


def test_the_sample_really_has_a_veneer(library):
    assert any(symbol.name.startswith("e843419") for symbol in library.symbols)
