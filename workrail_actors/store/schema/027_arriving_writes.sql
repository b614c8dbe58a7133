-- A write that got no answer may still be arriving until then, so the delivery is never due sooner.
ALTER TABLE deliveries ADD COLUMN arriving_until REAL NOT NULL DEFAULT 0;
