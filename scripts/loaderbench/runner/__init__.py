"""Starting and supervising a job's processes."""
