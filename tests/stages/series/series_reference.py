"""What `series` means, in plain pandas, a row and a window at a time."""

import numpy as np


def in_line(log, series):
    """The rows in line, each with its series."""
    if "order" in series:
        log = log.dropna(subset=["key", "t"]).sort_values(["key", "t"], kind="stable")
        if series["duplicates"] != "keep":
            twins = log[~log.bad].duplicated(["key", "t"], keep=series["duplicates"])
            log = log.drop(twins.index[twins])
        log = log.assign(series=log.key)
    else:
        key = (log.key + log.file).ffill().fillna("")
        log = log.assign(series=(key != key.shift()).cumsum())
    return log.reset_index(drop=True)


def with_runs(log, series, carry, breaks):
    starts = (log.series != log.series.shift()) | (log.late.astype(int).diff() < 0)
    if series.get("gap", "none") != "none":
        starts |= log.t.diff() > series["gap"]
    if carry:
        run = (starts | log.bad | log.bad.shift(fill_value=False)).cumsum()
        log[["x", "y"]] = log.groupby(run)[["x", "y"]].ffill(limit=carry)
    log["bad"] |= log.x.isna() | log.y.isna()
    log["run"] = (starts | breaks | log.bad | log.bad.shift(fill_value=False)).cumsum()
    return log


def commonest(values):
    values = list(values)
    return max(reversed(values), key=values.count)


def reference(log, series, carry, cut):
    """`log` has key, t, x, y, label, file and id. `cut` is None, ordered or a time."""
    log = log.assign(bad=log.key.isna() | log.label.isna())
    if "order" in series or isinstance(cut, int):
        log["bad"] |= log.t.isna()
    if not carry:
        log["bad"] |= log.x.isna() | log.y.isna()
    log = in_line(log, series)
    horizon, by_series = series.get("horizon", 0), log.groupby("series")
    log["after"] = by_series.cumcount(ascending=False)
    log["late"], breaks = False, False
    if cut == "ordered":
        log["late"] = by_series.cumcount() + 0.5 >= 0.6 * by_series.id.transform("size")
    elif cut is not None:
        log["late"] = log.t >= cut
        step = log.late.astype(int).diff()
        breaks = step < 0 if horizon else step != 0
    log = with_runs(log, series, carry, breaks)

    records = []
    for _, run in log[~log.bad].groupby(["run"] if horizon else ["run", "late"]):
        window = series.get("window", len(run) - horizon)
        if series.get("min_rows", window) <= len(run) - horizon < window:
            window = len(run) - horizon
        stops = range(window, len(run) - horizon + 1, series.get("stride", window) or 1)
        if series.get("keep") == "last":
            stops = [len(run) - horizon] if stops and run.after.iloc[-1] == 0 else []
        for stop in stops if window > 0 else []:
            rows, ahead = (
                run.iloc[stop - window : stop],
                run.iloc[stop : stop + horizon],
            )
            if ahead.late.nunique() > 1 or (
                "mixed" in series and rows.label.nunique() > 1
            ):
                continue
            record = {
                "split": "test" if run.late.iloc[stop + horizon - 1] else "train",
                "ids": rows.id.tolist(),
                "xy": rows[["x", "y"]].to_numpy().ravel().tolist(),
                "label": commonest(rows.label),
                "mean": float(np.mean(rows.x)),
                "top": rows[["x", "y"]].max().tolist(),
                "left": int(rows.after.iloc[-1]),
            }
            records.append(record | ({"next": ahead.id.tolist()} if horizon else {}))
    return records, int(log.bad.sum())
