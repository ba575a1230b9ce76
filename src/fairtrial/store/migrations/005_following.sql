-- A followed run grows for as long as its suite is monitored. A suite's newest one is the live one.
CREATE TABLE followed (run INTEGER PRIMARY KEY, suite TEXT NOT NULL, settings TEXT NOT NULL);

CREATE TABLE arrivals (
    run          INTEGER NOT NULL,
    position     INTEGER NOT NULL,
    opens        INTEGER NOT NULL,  -- it is the first trace of its conversation, or has none
    id           TEXT NOT NULL,
    conversation TEXT,
    PRIMARY KEY (run, position)
) WITHOUT ROWID;
CREATE UNIQUE INDEX arrivals_by_id ON arrivals (run, id);
CREATE INDEX arrivals_by_conversation ON arrivals (run, conversation) WHERE conversation IS NOT NULL;

-- What became of the traffic. The metric is '' for a count that is about no metric.
CREATE TABLE traffic (
    run INTEGER NOT NULL, metric TEXT NOT NULL, outcome TEXT NOT NULL, count INTEGER NOT NULL,
    PRIMARY KEY (run, metric, outcome)
) WITHOUT ROWID;

-- Each metric's baseline and detector, as the last committed score left them.
CREATE TABLE watches (
    run INTEGER NOT NULL, metric TEXT NOT NULL, state TEXT NOT NULL, PRIMARY KEY (run, metric)
) WITHOUT ROWID;

-- One row for each incident. `logged` and `posted` count what was told: its start, then its end.
CREATE TABLE alerts (
    id     TEXT PRIMARY KEY,
    suite  TEXT NOT NULL,
    run    INTEGER NOT NULL,
    metric TEXT NOT NULL,
    open   INTEGER NOT NULL,
    logged INTEGER NOT NULL DEFAULT 0,
    posted INTEGER NOT NULL DEFAULT 0,
    body   TEXT NOT NULL
);

CREATE TRIGGER following_goes_with_its_run AFTER DELETE ON runs BEGIN
    DELETE FROM followed WHERE run = old.key;
    DELETE FROM arrivals WHERE run = old.key;
    DELETE FROM traffic WHERE run = old.key;
    DELETE FROM watches WHERE run = old.key;
    DELETE FROM alerts WHERE run = old.key;
END;

-- The rest belongs to the suite, and outlives each of its runs.
CREATE TABLE bookmarks (
    suite TEXT NOT NULL, id TEXT NOT NULL, body TEXT NOT NULL, PRIMARY KEY (suite, id)
) WITHOUT ROWID;

CREATE TABLE span_traces (
    key      INTEGER PRIMARY KEY,
    suite    TEXT NOT NULL,
    trace_id TEXT NOT NULL,
    state    TEXT NOT NULL,  -- rootless, rooted, closed or dropped
    heard    REAL NOT NULL,  -- when its latest span came
    UNIQUE (suite, trace_id)
);
CREATE INDEX span_traces_by_silence ON span_traces (suite, state, heard);

-- Once its trace is closed a span keeps only its id, by which a repeat is known.
CREATE TABLE spans (trace INTEGER NOT NULL, id TEXT NOT NULL, body TEXT, PRIMARY KEY (trace, id));

CREATE TABLE daily_spending (
    suite        TEXT NOT NULL,
    day          TEXT NOT NULL,
    calls        INTEGER NOT NULL DEFAULT 0,
    cost_usd     REAL NOT NULL DEFAULT 0,
    unknown_cost INTEGER NOT NULL DEFAULT 0,
    reached_cap  REAL,
    PRIMARY KEY (suite, day)
) WITHOUT ROWID;
