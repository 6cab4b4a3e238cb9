"""Generation engines, judges, asking and scoring."""
