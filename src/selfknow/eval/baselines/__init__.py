"""Other ways to tell right answers from wrong ones, to set beside a head."""
