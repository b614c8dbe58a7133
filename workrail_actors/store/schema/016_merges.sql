-- Set if `start` is the host's unresolved merge of the base into a pull request: this is its head.
ALTER TABLE checkouts ADD COLUMN merge_head TEXT;
