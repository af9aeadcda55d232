"""Times the review app's page of a log's longest day in Chromium.

    python -m benchmarks.review_day LOG

It works on a copy of LOG, whose study must be present. Exits with 1 if the page takes over a second to open.
"""

import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import quote

import numpy as np
from playwright.sync_api import Page, sync_playwright

from platelog import open_log

_TARGET_SECONDS = 1
_LONGEST_DAY_SQL = "select participant_id, local_date, count(*) as n from frames group by all order by n desc limit 1"
_WAIT_FOR_THUMBNAILS_JS = """async () => {
    const isPending = (image) => image.getBoundingClientRect().top < innerHeight && !image.naturalWidth;
    while (findElements(".frame img").some(isPending)) await new Promise(requestAnimationFrame);
}"""
_WAIT_FOR_EDIT_JS = """async () => {
    while (!findElement("#notices").textContent.includes("amount unknown")) await new Promise(requestAnimationFrame);
}"""
_SCROLL_JS = """async () => {
    for (const button of findElements(".fold:not([hidden])")) button.click();
    const times = [];
    while (times.length < 300) {
        findElement("#strip").scrollTop += 40;
        times.push(await new Promise(requestAnimationFrame));
    }
    return times;
}"""


def time_step(label: str, step: Callable[[], object], baseline_seconds: float | None = None) -> float:
    started_at = time.perf_counter()
    step()
    seconds = time.perf_counter() - started_at
    print(
        f"{label:<44}{seconds:6.2f} s" + (f"{seconds / baseline_seconds:6.1f} x the queue" if baseline_seconds else "")
    )
    return seconds


def time_day_page(page: Page, app_url: str, day_path: str) -> bool:
    def edit_meal() -> None:
        page.keyboard.type("eq")
        page.evaluate(_WAIT_FOR_EDIT_JS)

    baseline_seconds = time_step("The queue, as the app's first page", lambda: page.goto(app_url))
    day_url = app_url.replace("/?", f"{day_path}?")
    seconds = time_step("The day opens", lambda: page.goto(day_url, wait_until="domcontentloaded"), baseline_seconds)
    time_step("Then its first screen of thumbnails", lambda: page.evaluate(_WAIT_FOR_THUMBNAILS_JS), baseline_seconds)
    intervals = np.diff(page.evaluate(_SCROLL_JS))
    print(f"Scrolling all frames: {np.median(intervals):.0f} ms an update, P95 {np.quantile(intervals, 0.95):.0f} ms")
    time_step("An edit is shown, with all frames open", edit_meal, baseline_seconds)
    return seconds < _TARGET_SECONDS


def run_benchmark(source_directory: Path) -> bool:
    (day,) = open_log(source_directory).query(_LONGEST_DAY_SQL).to_pylist()
    print(f"{day['participant_id']} on {day['local_date']}: {day['n']:,} frames")
    with TemporaryDirectory() as temporary_name, sync_playwright() as playwright:
        log_directory = shutil.copytree(source_directory, Path(temporary_name, "log"))
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1366, "height": 700})
        with subprocess.Popen(
            [sys.executable, "-m", "platelog", "review", log_directory], stdout=subprocess.PIPE, text=True
        ) as app:
            try:
                app_url = next(iter(app.stdout or ())).split()[1]
                return time_day_page(page, app_url, f"/days/{quote(day['participant_id'])}/{day['local_date']}")
            finally:
                app.terminate()


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("Expected a log: python -m benchmarks.review_day LOG")
    sys.exit(not run_benchmark(Path(sys.argv[1])))
