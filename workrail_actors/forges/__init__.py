"""Clients for GitHub and GitLab, behind one interface."""
