"""The viewer on large runs and long traces. Needs Chromium on PATH.

    python benchmarks/viewer.py

It fails if the first page of 100,000 trials takes over twice that of 1,000, or if scrolling a
2,000-step trace takes more CPU than 60 frames a second leave, or draws under 80% of the frames that
a short one does. That last needs an idle machine.
"""

import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).parents[1]))

from fairtrial import evaluate, score
from fairtrial.analysis.overview import overview_of
from fairtrial.core.trace import TraceBuilder
from fairtrial.store.store import Store
from tests.support.browser import LAPTOP, chromium

SMALL, LARGE = 1_000, 100_000
SHORT, LONG = 50, 2_000
ROUNDS = 15
FRAME_MS = 1000 / 60

# 120 pixels a frame is a brisk flick. A long trace is met in its middle, which is not yet laid out.
_SCROLL = """async () => {
  const frame = () => new Promise(requestAnimationFrame);
  const end = document.body.scrollHeight - innerHeight, gaps = [];
  let top = end / 2, last = await frame();
  for (let count = 0; count < 120; count++) {
    scrollTo(0, (top += 120) % end);
    const now = await frame();
    gaps.push(now - last);
    last = now;
  }
  return gaps;
}"""


def sums_run(store, trials):
    cases = (
        {"id": f"q{n}", "input": f"{n} + 7?", "reference": str(n + 7), "answer": str(n + n % 9 % 8)}
        for n in range(trials)
    )
    return evaluate(cases, metrics=["exact"], name=f"{trials} trials", store=store)


def agent_run(store, steps):
    trace = TraceBuilder()
    for n in range(steps // 2):
        reply = trace.message("assistant", f"Looking at **file {n}**:\n\n- its size\n- its `owner`")
        trace.tool_call("read", {"path": f"src/{n}.py"}, parent=reply, result="a line\n" * 200)
    return score([trace.build()], ["agent.tool_errors"], store=store)


@contextmanager
def serving(store):
    """The real command, in a process whose memory is its own."""
    command = [sys.executable, "-m", "fairtrial", "view", "--no-open", "--port=0", "--store", store]
    with psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            yield process.stdout.readline().decode().strip(), process
        finally:
            process.terminate()


def fetch_ms(address):
    began = time.perf_counter()
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(address) as reply:
        reply.read()
    return 1000 * (time.perf_counter() - began)


def median_ms(*addresses, rounds=ROUNDS):
    """They take turns, so that they meet the same noise."""
    times = [[fetch_ms(address) for address in addresses] for _ in range(rounds)]
    return [statistics.median(own) for own in zip(*times, strict=True)]


def keeping_ms(run):
    """The CPU that keeping the first page adds to the end of a run."""
    with Store(run.store) as store:
        stored = store.find(run.id)
        store.db.execute("DELETE FROM summaries WHERE run = ?", (stored.key,))
        began = time.process_time()
        overview_of(stored, run.report)
        return 1000 * (time.process_time() - began)


def scrolling_ms(browser, address):
    """A frame's CPU on the page's main thread, and the time from one frame to the next."""
    page = browser.new_page(viewport=LAPTOP)
    tools = page.context.new_cdp_session(page)
    tools.send("Performance.enable", {"timeDomain": "threadTicks"})

    def cpu_ms():
        metrics = tools.send("Performance.getMetrics")["metrics"]
        return 1000 * next(each["value"] for each in metrics if each["name"] == "TaskDuration")

    page.goto(address)
    loading = cpu_ms()
    gaps = page.evaluate(_SCROLL)
    a_frame = (cpu_ms() - loading) / len(gaps)
    print(
        f"{loading:.0f} ms of CPU to load, and {a_frame:.1f} ms a frame; "
        f"{1000 / statistics.fmean(gaps):.0f} frames a second"
    )
    page.close()
    return a_frame, statistics.fmean(gaps)


def main():
    with tempfile.TemporaryDirectory() as folder:
        store = Path(folder, "runs.db")
        small, large = sums_run(store, SMALL), sums_run(store, LARGE)
        print(f"keeping the first page: {keeping_ms(large) / LARGE:.4f} ms of CPU a trial")
        traces = {steps: agent_run(store, steps) for steps in (SHORT, LONG)}
        wordy = [{"input": str(n), "answer": "word " * 400_000} for n in range(50)]
        long_answers = evaluate(wordy, store=store)

        with serving(store) as (home, process):
            pages = [f"{home}runs/{run.id}" for run in (small, large)]
            median_ms(pages[0], rounds=3)
            before = process.memory_info().rss
            print(f"the large run's first page, the first time: {fetch_ms(pages[1]):.0f} ms")
            times = median_ms(*pages)
            ratio = times[1] / times[0]
            print(f"first page: {times[0]:.0f} ms and {times[1]:.0f} ms, a ratio of {ratio:.2f}")
            for query in ("show=failed", "sort=lowest:exact", "q=99999", "page=2000"):
                print(f"  ?{query}: {median_ms(f'{pages[1]}?{query}', rounds=3)[0]:.0f} ms")
            for name, view in (("grid", ""), ("trial", "/trials/0")):
                (took,) = median_ms(f"{home}runs/{long_answers.id}{view}", rounds=3)
                print(f"2 MB answers, the {name}: {took:.0f} ms")
            print(f"memory: {before / 2**20:.0f} MB, then {process.memory_info().rss / 2**20:.0f}")

            with chromium() as browser:
                frames = {}
                for steps, run in traces.items():
                    print(f"{steps:,} steps: ", end="")
                    frames[steps] = scrolling_ms(browser, f"{home}runs/{run.id}/trials/0")
    (cpu_ms, gap_ms), (_, short_gap_ms) = frames[LONG], frames[SHORT]
    if ratio > 2 or cpu_ms > FRAME_MS or short_gap_ms / gap_ms < 0.8:
        sys.exit("the viewer is too slow")


if __name__ == "__main__":
    main()
