"""The report in each of its formats. Names from a wheel stay text in all of them."""
