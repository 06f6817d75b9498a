from benchmarks.kernels import report


def case(name, times, not_run=None, standard=True):
    return {
        "op": "mxfp4_moe",
        "case": name,
        "standard": standard,
        "floor_us": 5.0,
        "host_us": 12.0,
        "times_us": times,
        "not_run": not_run or {},
    }


def tables(*cases):
    ceilings = {"terabytes_per_second": 3.0, "teraflops_per_second": 800.0}
    run = {"wheel": "1", "card": "GPU", "torch": "2", "ceilings": ceilings}
    return report.markdown(run | {"cases": list(cases)})


def test_the_mean_takes_the_best_peer_on_each_standard_shape():
    text = tables(
        case("a", {"archwheel": 10, "matmul-ogs": 80, "humming": 90}),
        case("b", {"archwheel": 10, "matmul-ogs": 70, "humming": 5}),
        case("c", {"archwheel": 10, "matmul-ogs": 1000, "humming": 1000}, standard=False),
    )
    assert "the best of matmul-ogs, humming | 2.00x | 0.50x |" in text


def test_a_peer_that_failed_is_listed_and_gives_no_mean():
    text = tables(
        case("a", {"archwheel": 10, "matmul-ogs": 80, "humming": 20}),
        case("b", {"archwheel": 10, "matmul-ogs": 70}, {"humming": "wrong result"}),
    )
    assert "the best of matmul-ogs, humming | not run | not run |" in text
    assert "Not run: humming, `wrong result`" in text


def test_our_own_fallback_is_not_counted_as_a_peer():
    text = tables(case("a", {"archwheel": 10, "triton-fallback": 11, "marlin": 30}))
    assert "| a | 5.0 | 10.0 | 11.0 | 30.0 | 3.00x | 2.00x | 12.0 |" in text


def test_the_portable_variant_is_compared_with_the_best_one_and_is_no_peer():
    text = tables(
        case("a", {"archwheel": 10, "archwheel-sm80": 9, "marlin": 18}),
        case("b", {"archwheel": 10, "archwheel-sm80": 40, "marlin": 80}),
    )
    assert "archwheel against archwheel-sm80 | 1.90x | 0.90x |" in text
    assert "archwheel-sm80 against marlin | 2.00x | 2.00x |" in text
    assert "| a | 5.0 | 10.0 | 9.0 | 18.0 | 1.80x |" in text
