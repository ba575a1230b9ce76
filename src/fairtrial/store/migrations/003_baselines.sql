-- A baseline is a copy of a run's per-case values. It never changes, and outlives its run.
CREATE TABLE baselines (
    key    INTEGER PRIMARY KEY AUTOINCREMENT,
    id     TEXT NOT NULL UNIQUE,
    record TEXT NOT NULL
);

CREATE TABLE baseline_cases (
    baseline       INTEGER NOT NULL,
    variant        TEXT NOT NULL,
    metric         TEXT NOT NULL,
    position       INTEGER NOT NULL,
    id             TEXT NOT NULL,
    fingerprint    TEXT NOT NULL,
    "group"        TEXT,
    scored         INTEGER NOT NULL,
    total          REAL NOT NULL,
    numerator      REAL NOT NULL,
    denominator    REAL NOT NULL,
    graded         INTEGER NOT NULL,
    not_applicable INTEGER NOT NULL,
    errors         INTEGER NOT NULL,
    pending        INTEGER NOT NULL,
    missing        INTEGER NOT NULL,
    unreachable    INTEGER NOT NULL,
    PRIMARY KEY (baseline, variant, metric, id)
) WITHOUT ROWID;

-- A promotion moves a name. Runs that were held to the older baseline keep it, by its id.
CREATE TABLE baseline_names (name TEXT PRIMARY KEY, baseline TEXT NOT NULL, promoted REAL NOT NULL);
