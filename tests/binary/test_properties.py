"""Seeded property tests. `nox -s fuzz` explores the same readers for longer."""

import zipfile
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from archwheel.arch.image import Image, choose_image
from archwheel.arch.sm import Sm, tegra_sms
from archwheel.binary.buffer import FormatError
from tests.binary.readers import READERS, read_wheel, valid_inputs
from tests.binary.samples import patched, write_wheel

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=60)

sms = st.builds(Sm, st.integers(7, 13), st.integers(0, 9))
images = st.builds(Image, sms, st.sampled_from(["", "a", "f"]), st.booleans())
# Headers and tables lie at the two ends of all these formats.
places = st.one_of(st.integers(0, 200), st.integers(-4000, -1), st.integers(0, 1 << 20))
values = st.one_of(st.sampled_from([b"\xff" * 8, bytes(8), b"\xff\x7f"]), st.binary(max_size=4))


@pytest.fixture(scope="module")
def valid(bodies, tmp_path_factory):
    return valid_inputs(bodies, write_wheel, tmp_path_factory.mktemp("valid"))


@pytest.mark.parametrize("kind", READERS)
def test_damage_gives_a_result_or_a_format_error(valid, kind):
    READERS[kind](valid[kind])

    @seeded
    @given(st.lists(st.tuples(places, values), max_size=6), st.none() | places)
    def check(changes, cut):
        data = valid[kind]
        for place, value in changes:
            data = patched(data, place % len(data), value)
        with suppress(FormatError):
            READERS[kind](data[:cut])

    check()


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_wheel_reader_returns_what_zipfile_wrote(tmp_path, compression):
    @seeded
    @given(st.binary(max_size=50), st.sampled_from([0, 1, 100, 70_000]))
    def check(piece, repeats):
        content = piece * repeats
        wheel = write_wheel(tmp_path / "a-1-py3-none-any.whl", {"f": content}, compression)
        assert read_wheel(wheel.read_bytes())["f"] == (content[:64], content)

    check()


@seeded
@given(sms, st.integers(0, 9), st.booleans())
def test_reach_grows_from_a_to_f_to_plain(sm, minor, ptx):
    for device in sm, Sm(sm.major, minor), Sm(sm.major + 1, minor), Sm(sm.major - 1, minor):
        if {sm, device} & tegra_sms():
            continue
        specific, family, plain = (Image(sm, each, ptx).runs_on(device) for each in ("a", "f", ""))
        assert specific == (device == sm)
        assert specific <= family <= plain <= (device >= sm)
        assert family == (device.major == sm.major and device >= sm)
        assert plain == (device >= sm if ptx else family)


@seeded
@given(st.lists(images, max_size=30), sms, st.randoms(use_true_random=False))
def test_driver_takes_a_cubin_first_and_then_the_closest(offered, device, random):
    usable = [image for image in offered if image.runs_on(device)]
    chosen = choose_image(offered, device)
    assert chosen == choose_image(random.sample(offered, len(offered)), device)
    assert chosen in usable or (chosen is None and not usable)
    for other in usable:
        assert other.ptx > chosen.ptx or (other.ptx == chosen.ptx and other.sm <= chosen.sm)
