"""GitHub and GitLab, which differ only in here."""
