-- What took a pass over a whole run to work out. Any row can be deleted: it is worked out again.
CREATE TABLE summaries (
    run   INTEGER NOT NULL,
    name  TEXT NOT NULL,
    stamp TEXT NOT NULL,  -- what it was worked out from; it holds only while that is unchanged
    body  TEXT NOT NULL,
    PRIMARY KEY (run, name)
);

-- Counts the changes to a run that is not being written: a resume, an end, a label's settling.
CREATE TABLE revisions (run INTEGER PRIMARY KEY, revision INTEGER NOT NULL);

CREATE TRIGGER a_changed_run_is_revised AFTER UPDATE ON runs BEGIN
    INSERT INTO revisions VALUES (new.key, 1) ON CONFLICT DO UPDATE SET revision = revision + 1;
END;

CREATE TRIGGER a_settled_score_revises_its_run AFTER INSERT ON settled BEGIN
    INSERT INTO revisions VALUES (new.run, 1) ON CONFLICT DO UPDATE SET revision = revision + 1;
END;

CREATE TRIGGER summaries_go_with_their_run AFTER DELETE ON runs BEGIN
    DELETE FROM summaries WHERE run = old.key;
    DELETE FROM revisions WHERE run = old.key;
END;
