-- People whom the owner has let into the console and the API. Secrets are stored as SHA-256.
CREATE TABLE users (
    id TEXT PRIMARY KEY,
    name TEXT NOT NULL UNIQUE COLLATE NOCASE,
    role TEXT NOT NULL,
    added_at REAL NOT NULL,
    token_hash TEXT UNIQUE,
    ticket_hash TEXT UNIQUE,
    ticket_expires_at REAL
);
