"""Records, readers, tasks and graders."""
