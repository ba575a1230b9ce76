-- A shard knows the whole run that it is part of, so that a merge can tell what it lacks.
CREATE TABLE shards (
    run    INTEGER PRIMARY KEY,
    plan   TEXT NOT NULL,  -- a fingerprint of every case and trial, in any order
    record TEXT NOT NULL   -- the whole run's
);

-- The cases that fell to the other shards.
CREATE TABLE shard_rest (
    run         INTEGER NOT NULL,
    position    INTEGER NOT NULL,
    id          TEXT NOT NULL,
    fingerprint TEXT NOT NULL,
    "group"     TEXT,
    metrics     TEXT,
    slots       TEXT NOT NULL,  -- its trials, as a JSON list of [variant, repeat]
    body        TEXT NOT NULL,
    PRIMARY KEY (run, position)
);
