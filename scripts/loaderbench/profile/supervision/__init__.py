"""Starting the user's command, talking to the agent in it, and stopping it."""
