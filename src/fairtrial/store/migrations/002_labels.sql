-- A labeller's newest label of a trace and metric counts. Older ones wait for an undo.
CREATE TABLE labels (
    id       INTEGER PRIMARY KEY AUTOINCREMENT,
    trace    INTEGER NOT NULL,
    other    INTEGER,  -- the second trace of an A/B label
    metric   TEXT NOT NULL,
    value    REAL NOT NULL,
    labeller TEXT NOT NULL,
    note     TEXT,
    given    REAL NOT NULL,
    queue    INTEGER,
    seed     INTEGER   -- of the random order that it was drawn in; NULL if a person chose it
);
CREATE INDEX labels_by_trace ON labels (trace, metric);
CREATE INDEX labels_by_other ON labels (other) WHERE other IS NOT NULL;

CREATE TABLE queues (
    id      INTEGER PRIMARY KEY AUTOINCREMENT,
    run     INTEGER NOT NULL,
    created REAL NOT NULL,
    body    TEXT NOT NULL
);

CREATE TABLE queue_items (
    queue INTEGER NOT NULL,
    place INTEGER NOT NULL,
    position INTEGER NOT NULL,
    repeat   INTEGER NOT NULL,
    variant  TEXT NOT NULL,
    trace    INTEGER NOT NULL,
    other_variant TEXT,
    other         INTEGER,
    PRIMARY KEY (queue, place)
) WITHOUT ROWID;

-- The pending scores that labels have given a value, so that an undo can put them back.
CREATE TABLE settled (
    run      INTEGER NOT NULL,
    metric   TEXT NOT NULL,
    variant  TEXT NOT NULL,
    position INTEGER NOT NULL,
    repeat   INTEGER NOT NULL,
    pending  TEXT NOT NULL,
    body     TEXT NOT NULL,
    PRIMARY KEY (run, metric, variant, position, repeat)
) WITHOUT ROWID;
CREATE INDEX pending_scores ON scores (run, metric) WHERE status = 'pending';

-- A deleted trace's id can be given out again, and must not bring labels with it.
CREATE TRIGGER labels_go_with_their_trace AFTER DELETE ON traces BEGIN
    DELETE FROM labels WHERE trace = old.id;
    DELETE FROM labels WHERE other = old.id;
END;

CREATE TRIGGER queues_go_with_their_run AFTER DELETE ON runs BEGIN
    DELETE FROM queue_items WHERE queue IN (SELECT id FROM queues WHERE run = old.key);
    DELETE FROM queues WHERE run = old.key;
    DELETE FROM settled WHERE run = old.key;
END;
