"""Times the HTML report in Chromium, beside the same page with all its rows laid out.

python benchmarks/verify_page.py WHEEL [--arch LIST]
"""

import argparse
import shutil
import statistics
import tempfile
from itertools import pairwise
from pathlib import Path
from unittest.mock import patch

from playwright.sync_api import Browser, sync_playwright

from archwheel.arch.parse import parse_arch_list
from archwheel.verify import Report, verify_paths
from archwheel.verify.report import html

_TYPED = ("g", "ge", "gem", "gemm", "")


def measure(browser: Browser, file: Path) -> list[float]:
    """CPU seconds of the page's main thread: to load, for the median key, and for the worst."""
    page = browser.new_page()
    page.set_default_timeout(0)
    session = page.context.new_cdp_session(page)
    session.send("Performance.enable", {"timeDomain": "threadTicks"})

    def spent() -> float:
        page.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")
        metrics = session.send("Performance.getMetrics")["metrics"]
        return next(float(each["value"]) for each in metrics if each["name"] == "TaskDuration")

    page.goto(file.as_uri())
    load = spent()
    page.wait_for_timeout(3000)
    marks = [spent()]
    for text in _TYPED:
        page.fill("#search", text)
        marks.append(spent())
    page.close()
    keys = [after - before for before, after in pairwise(marks)]
    return [load, statistics.median(keys), max(keys)]


def compare(report: Report) -> None:
    results = {}
    with sync_playwright() as playwright, tempfile.TemporaryDirectory() as folder:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for name, rows in ("every row laid out", 1 << 30), ("as written", html.PAGE_ROWS):
            with patch.object(html, "PAGE_ROWS", rows):
                (file := Path(folder, "page.html")).write_text(
                    html.render_html(report, kernels=True)
                )
            results[name] = measure(browser, file)
    print("| Page | Load | Median key | Slowest key |\n|---|---|---|---|")
    for name, seconds in results.items():
        print(f"| {name} |", " | ".join(f"{each:.2f} s" for each in seconds), "|")
    ratios = (slow / fast for slow, fast in zip(*results.values(), strict=True))
    print("| speed-up |", " | ".join(f"{each:.1f}x" for each in ratios), "|")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheel")
    parser.add_argument("--arch", default="8.6;9.0;12.0;12.1")
    args = parser.parse_args()
    compare(verify_paths([args.wheel], parse_arch_list(args.arch).targets))
