"""Conversations, the templates that render them, and reading a reply. Nothing here needs torch."""
