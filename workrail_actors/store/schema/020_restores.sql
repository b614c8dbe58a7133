-- Each `worktrain restore`. The forge may have seen runs before then that this database lacks.
CREATE TABLE restores (at REAL NOT NULL);
