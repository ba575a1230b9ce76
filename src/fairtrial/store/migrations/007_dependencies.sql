-- Whether the trial's trace came from the cache of `cache: true`.
ALTER TABLE trials ADD COLUMN cached INTEGER NOT NULL DEFAULT 0;

-- A manifest lists the files that a target or a user's metric depends on. Runs of an unchanged
-- system share one, which only grows, and its id is part of the key of each trace that they cache.
CREATE TABLE manifests (
    run         INTEGER NOT NULL,
    owner       TEXT NOT NULL,  -- "variant NAME", "metric NAME" or "judge"
    fingerprint TEXT NOT NULL,
    id          TEXT NOT NULL,
    PRIMARY KEY (run, owner)
) WITHOUT ROWID;

CREATE TABLE dependencies (
    manifest TEXT NOT NULL,
    name     TEXT NOT NULL,     -- a path from the suite's folder, or $VARIABLE
    hash     TEXT,              -- NULL for a file that the system itself writes
    firm     INTEGER NOT NULL,  -- a change stops a resume, besides emptying the cache
    PRIMARY KEY (manifest, name)
) WITHOUT ROWID;

CREATE TRIGGER manifests_go_with_their_run AFTER DELETE ON runs BEGIN
    DELETE FROM manifests WHERE run = old.key;
    DELETE FROM dependencies WHERE manifest NOT IN (SELECT id FROM manifests);
END;

-- A score now says whether its judge failed. Older formats said so only in the reason.
UPDATE scores SET body = json_set(body, '$.judge_failed', json('true'))
WHERE status = 'error' AND CASE WHEN json_valid(body)
    THEN json_extract(body, '$.reason') LIKE 'the judge%' END;

-- Reports have new counts, so they are worked out again.
DELETE FROM summaries;
