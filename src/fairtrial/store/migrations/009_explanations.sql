-- The last explanation that a judge gave of a run's failures. It names no trace, so it can be copied.
CREATE TABLE explanations (run INTEGER PRIMARY KEY, body TEXT NOT NULL);

CREATE TRIGGER explanations_go_with_their_run AFTER DELETE ON runs BEGIN
    DELETE FROM explanations WHERE run = old.key;
END;
