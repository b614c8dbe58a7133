-- Indexes for resume_session, so that it reads a bounded number of runs; and notes on checkpoints.

-- One row for each run, whose rowid is the run's seq. The words are already split and folded, so
-- the tokenizer only has to cut at spaces. The repository is one token that no word can equal.
CREATE VIRTUAL TABLE mcp_search USING fts5 (
    words, repository, tokenize = "ascii tokenchars '-_@'", detail = none, columnsize = 0
);
CREATE INDEX mcp_words_by_run ON mcp_words (run);
INSERT INTO mcp_search (rowid, words, repository)
SELECT seq, coalesce((SELECT group_concat(words, '') FROM mcp_words WHERE run = seq), ''),
       '@' || hex(repository)
FROM mcp_runs ORDER BY seq;
INSERT INTO mcp_search (mcp_search) VALUES ('optimize');

-- Each distinct word once, to find the words that have a query's word as a part.
CREATE TABLE mcp_vocabulary (word TEXT PRIMARY KEY) WITHOUT ROWID;
CREATE VIRTUAL TABLE mcp_word_parts USING fts5 (
    word, tokenize = 'trigram case_sensitive 1', columnsize = 0
);
CREATE TRIGGER mcp_vocabulary_adds_parts AFTER INSERT ON mcp_vocabulary BEGIN
    INSERT INTO mcp_word_parts VALUES (new.word);
END;
CREATE VIRTUAL TABLE mcp_terms USING fts5vocab (mcp_search, row);
INSERT INTO mcp_vocabulary SELECT term FROM mcp_terms WHERE term NOT LIKE '@%';
DROP TABLE mcp_terms;

CREATE TRIGGER mcp_search_adds_run AFTER INSERT ON mcp_runs BEGIN
    INSERT INTO mcp_search (rowid, words, repository)
    VALUES (new.seq, '', '@' || hex(new.repository));
END;
CREATE TRIGGER mcp_search_drops_run AFTER DELETE ON mcp_runs BEGIN
    DELETE FROM mcp_search WHERE rowid = old.seq;
END;

-- A view takes the table's place, because a server of the last release may still be running.
DROP TABLE mcp_words;
CREATE VIEW mcp_words AS SELECT rowid AS run, words FROM mcp_search;
CREATE TRIGGER mcp_search_adds_words INSTEAD OF INSERT ON mcp_words BEGIN
    UPDATE mcp_search SET words = words || new.words WHERE rowid = new.run;
END;

CREATE INDEX mcp_runs_by_repository ON mcp_runs (repository, updated_at);
CREATE INDEX mcp_runs_unfinished ON mcp_runs (repository, updated_at) WHERE step_id NOT NULL;
CREATE INDEX mcp_runs_by_workflow ON mcp_runs (workflow_id, updated_at);
CREATE INDEX mcp_runs_by_commit ON mcp_runs (head_sha, updated_at);
CREATE INDEX mcp_runs_by_branch ON mcp_runs (branch, updated_at);

-- Notes on partial work at the step that is pending at `node`.
CREATE TABLE mcp_checkpoint_notes (
    id INTEGER PRIMARY KEY,
    node INTEGER NOT NULL REFERENCES mcp_nodes ON DELETE CASCADE,
    notes TEXT NOT NULL
);
CREATE INDEX mcp_checkpoint_notes_by_node ON mcp_checkpoint_notes (node);
