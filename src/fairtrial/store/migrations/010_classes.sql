-- For `classification`: a case's class, and the other classes that its answers named.
ALTER TABLE baseline_cases ADD COLUMN classes TEXT;
