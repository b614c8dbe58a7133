-- Words wait here and are indexed in batches, so that most advances write only one row for them.
CREATE TABLE mcp_new_words (
    run INTEGER NOT NULL REFERENCES mcp_runs ON DELETE CASCADE,
    words TEXT NOT NULL
);

-- All of a run's words, indexed or not.
DROP VIEW mcp_words;
CREATE VIEW mcp_words AS
SELECT rowid AS run, words FROM mcp_search UNION ALL SELECT run, words FROM mcp_new_words;
CREATE TRIGGER mcp_words_wait INSTEAD OF INSERT ON mcp_words BEGIN
    INSERT INTO mcp_new_words VALUES (new.run, new.words);
END;

-- How many runs each repository has, so that resume_session need not count them.
CREATE TABLE mcp_run_counts (repository TEXT PRIMARY KEY, runs INTEGER NOT NULL) WITHOUT ROWID;
INSERT INTO mcp_run_counts SELECT repository, count(*) FROM mcp_runs GROUP BY repository;
CREATE TRIGGER mcp_run_counts_adds AFTER INSERT ON mcp_runs BEGIN
    INSERT INTO mcp_run_counts VALUES (new.repository, 1)
    ON CONFLICT (repository) DO UPDATE SET runs = runs + 1;
END;
CREATE TRIGGER mcp_run_counts_drops AFTER DELETE ON mcp_runs BEGIN
    UPDATE mcp_run_counts SET runs = runs - 1 WHERE repository = old.repository;
END;
