-- In every table the narrow columns come first, so that a scan never reads a long body.

CREATE TABLE runs (
    key     INTEGER PRIMARY KEY AUTOINCREMENT,
    id      TEXT NOT NULL UNIQUE,
    suite   TEXT NOT NULL,
    started REAL NOT NULL,
    ended   REAL,
    state   TEXT NOT NULL,  -- running, finished or unfinished
    stopped TEXT,           -- why it stopped short
    verdict TEXT,
    record  TEXT NOT NULL
);

CREATE TABLE cases (
    run         INTEGER NOT NULL,
    position    INTEGER NOT NULL,
    id          TEXT NOT NULL,
    fingerprint TEXT NOT NULL,
    "group"     TEXT,
    metrics     TEXT,  -- the names of its own metrics, as a JSON list
    body        TEXT NOT NULL,
    PRIMARY KEY (run, position)
);

-- The plan. A row has no trace until it is played, and is `scored` once every metric has run.
CREATE TABLE trials (
    run           INTEGER NOT NULL,
    position      INTEGER NOT NULL,
    variant       TEXT NOT NULL,
    repeat        INTEGER NOT NULL,
    trace         INTEGER,
    status        TEXT,
    flag          TEXT,  -- refused or cut_off
    duration_ms   REAL,
    input_tokens  INTEGER,
    output_tokens INTEGER,
    cost_usd      REAL,
    scored        INTEGER NOT NULL DEFAULT 0,
    passed        INTEGER,
    PRIMARY KEY (run, position, variant, repeat)
) WITHOUT ROWID;

-- Several runs can share a trace.
CREATE TABLE traces (
    id        INTEGER PRIMARY KEY,
    cache_key TEXT,
    body      TEXT NOT NULL
);
CREATE INDEX traces_by_cache_key ON traces (cache_key) WHERE cache_key IS NOT NULL;

CREATE TABLE scores (
    run         INTEGER NOT NULL,
    metric      TEXT NOT NULL,
    variant     TEXT NOT NULL,
    position    INTEGER NOT NULL,
    repeat      INTEGER NOT NULL,
    status      TEXT NOT NULL,
    value       REAL,
    numerator   REAL,
    denominator REAL,
    unreachable INTEGER NOT NULL,
    body        TEXT NOT NULL,
    PRIMARY KEY (run, metric, variant, position, repeat)
) WITHOUT ROWID;

-- Images and file contents, each kept once.
CREATE TABLE blobs (hash TEXT PRIMARY KEY, data BLOB NOT NULL);
CREATE TABLE case_blobs (
    run INTEGER NOT NULL, hash TEXT NOT NULL, PRIMARY KEY (run, hash)
) WITHOUT ROWID;
CREATE TABLE trace_blobs (
    trace INTEGER NOT NULL, hash TEXT NOT NULL, PRIMARY KEY (trace, hash)
) WITHOUT ROWID;

-- Judges' and embedders' replies, by the fingerprint of the whole request.
CREATE TABLE replies (key TEXT PRIMARY KEY, stored REAL NOT NULL, body TEXT NOT NULL);

-- What each run paid for, retried work included and reused work not.
CREATE TABLE spending (
    run            INTEGER NOT NULL,
    payee          TEXT NOT NULL,  -- target or judge
    calls          INTEGER NOT NULL,
    input_tokens   INTEGER NOT NULL,
    output_tokens  INTEGER NOT NULL,
    cost_usd       REAL NOT NULL,
    unknown_tokens INTEGER NOT NULL,
    unknown_cost   INTEGER NOT NULL,
    PRIMARY KEY (run, payee)
) WITHOUT ROWID;
