"""Converts, and prints how long no worker was busy. Usage: INPUT SCHEMA OUTPUT"""

import json
import sys
import time

STARTED = time.perf_counter()


def main(source: str, schema: str, output: str) -> None:
    import recordkit  # Imports count as the driver's work.
    from recordkit._engine.pool import Pool

    spans = []
    run = Pool._run_on_a_worker

    def timed(pool, call):
        start = time.perf_counter()
        results = run(pool, call)
        spans.append((start, time.perf_counter()))
        return results

    Pool._run_on_a_worker = timed
    recordkit.convert(source, schema=schema, output=output)
    seconds = time.perf_counter() - STARTED
    busy = busy_until = 0.0
    for start, stop in sorted(spans):
        busy += max(stop - max(start, busy_until), 0)
        busy_until = max(stop, busy_until)
    print(json.dumps({"seconds": seconds, "driver_seconds": seconds - busy}))


if __name__ == "__main__":
    main(*sys.argv[1:])
