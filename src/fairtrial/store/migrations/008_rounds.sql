-- What a baseline needs to show its own noise. Both are NULL in a baseline of an older format.
ALTER TABLE baseline_cases ADD COLUMN squares REAL;
ALTER TABLE baseline_cases ADD COLUMN passes INTEGER;

-- Reports name the changed cases, so they are worked out again.
DELETE FROM summaries;
